import subprocess
import sys

import pandas as pd
import pytest

from tests.helpers import plan_for, train
from wildtab_jax.config import load_config
from wildtab_jax.core.errors import UserError
from wildtab_jax.objectives import OBJECTIVES
from wildtab_jax.sweep import sizing


def load(**overrides):
    return load_config("configs/flights.py", overrides)[1]


def test_flights_is_the_papers_protocol():
    config = load()
    assert config.objectives == tuple(OBJECTIVES)[:10]
    assert (len(config.objectives), config.search.draws, config.search.seeds) == (10, 20, 3)


@pytest.mark.parametrize(
    "typed", ["erm,ib_irm", "erm, ib_irm,", "[erm,ib_irm]", "('erm', 'ib_irm')", "ERM,IB-IRM,erm"]
)
def test_lists_work_as_people_type_them(typed):
    assert load(objectives=typed).objectives == ("erm", "ib_irm")


def test_epochs_on_the_command_line_beat_the_files_steps_but_not_the_flags():
    assert load(**{"train.epochs": "3"}).train.steps is None
    assert load(**{"train.epochs": "3", "train.steps": "1e3"}).train.steps == 1000
    plan = plan_for({"train.steps": None, "train.epochs": 3})
    assert plan.steps == 3 * -(-len(plan.dataset.splits["train"].targets) // 32)


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("train.step", 5, "'train.step'. Did you mean 'train.steps'?"),
        ("trian.steps", 5, "'trian.steps'. Did you mean 'train.steps'?"),
        ("train.steps.x", 5, "train.steps.x"),
        ("train", 5, "train must be"),
        ("objectives", "erm,vrx", "'vrx'. Did you mean 'vrex'?"),
        ("objectives", "", "objectives must be"),
        ("selection", "best", "selection must be one of"),
        ("model.name", "cnn", "Unknown model.name"),
        ("model.width", "wide", "model.width must be a"),
        ("train.steps", 0, "train.steps must be a whole number"),
        ("train.steps", 2.5, "train.steps must be a whole number"),
        ("train.batch_size", 4, "train.batch_size must be at least 8"),
        ("search.seeds", -1, "search.seeds must be"),
        ("search.space.lrr", 0.1, "'lrr'. Did you mean 'lr'?"),
        ("search.space.lr", "nan", "search.space.lr must be a number"),
        ("search.space.lr", -1, "search.space.lr must be from"),
        ("search.space.lr", "0.1,0.01", "search.space.lr must give its low end first"),
        ("search.space.lr", "0,0.1", "search.space.lr is drawn on a log scale"),
        ("search.space.lr", "1,2,3", "search.space.lr must be one value or"),
        ("search.space.dropout", 1, "search.space.dropout must be from"),
        ("search.space.layers", 2.5, "search.space.layers must be a whole number"),
        ("search.space.burnin", 40, "eqrm would never begin"),
        ("data.target", "yy", "'yy'"),
        ("data.path", "absent.parquet", "absent.parquet"),
    ],
)
def test_a_mistake_is_named_briefly_before_anything_compiles(
    project, monkeypatch, field, value, expected
):
    monkeypatch.delattr(sizing, "compile_trainer")
    message = project.search({"objectives": "erm,eqrm", field: value}, code=2)
    assert expected in message
    assert len(message.splitlines()) <= 3
    assert not project.workdir.exists()


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ([], "needs --config"),
        (["--config=configs/flight.py"], "configs/flights.py"),
        (["--config=configs/flights.py:slow"], "slow"),
        (["--config=configs/flights.py", "--config.train.steps"], "needs a value"),
        (["--config=configs/flights.py", "--metric=mae"], "wildtab report"),
        (["report"], "--workdir"),
        (["report", "--workdir=absent"], "holds no runs"),
    ],
)
def test_a_wrong_command_is_explained(project, argv, expected):
    assert expected in project.command(*argv, code=2)


def test_a_config_file_may_pin_values_and_its_typos_are_located(tmp_path):
    path = tmp_path / "mine.py"
    source = (
        "from wildtab_jax.config import default_config\n"
        "def get_config():\n"
        "    config = default_config()\n"
        "    config.search.space.lr = [0.1, 0.2]\n"
        "    config.model.width = 7\n"
        "    return config\n"
    )
    path.write_text(source)
    name, config = load_config(str(path), {"data.name": "weather"})
    assert (name, config.search.space, config.model.width) == ("mine", {"lr": (0.1, 0.2)}, 7)
    path.write_text(source.replace("width", "widht"))
    with pytest.raises(UserError, match=r"mine\.py, line 5: .*widht"):
        load_config(str(path), {})


def last_scores(settings):
    snapshots = train(plan_for(settings))
    return pd.DataFrame(
        {run: each.record.errors["valid_in"][-1] for run, each in snapshots.items()}
    )


@pytest.mark.parametrize(
    ("field", "value"),
    {"model.width": 9, "train.steps": 44, "train.batch_size": 40, "train.loss": "mse"}.items(),
)
def test_every_training_option_changes_the_result(field, value):
    assert (last_scores({field: value}) != last_scores({})).all(axis=None)


@pytest.mark.parametrize(
    ("objective", "name"),
    [("erm", name) for name in ("layers", "dropout", "lr", "weight_decay")]
    + [(objective, name) for objective, each in OBJECTIVES.items() for name in each.space],
)
def test_every_hyperparameter_changes_the_result(objective, name):
    whole = name in ("layers", "disc_steps", "burnin") or name.endswith("anneal")
    settings = {"objectives": objective, "search.space.lr": 0.01, "search.space.adv_weight": 1}
    first, second = (
        last_scores(settings | {f"search.space.{name}": value})
        for value in ((2, 3) if whole else (0.1, 0.6))
    )
    assert (first != second).any().all()


def test_the_plan_shows_the_rows_that_a_step_really_takes(project):
    shown = project.search({"train.batch_size": 131}, "plan")
    assert "steps of 128 rows" in shown and "128 of the 131 in train.batch_size" in shown


def test_flags_are_checked_without_importing_the_heavy_libraries():
    script = (
        "import sys, wildtab_jax.main as m;"
        "code = m.main(['--config=configs/flights.py', '--config.train.step=1']);"
        "print(code, {'jax', 'pandas'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == "2 set()\n"
