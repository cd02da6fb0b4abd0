"""A user's own objective or model, and the two objectives that come in the same way."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.kills import differences
from tests.helpers import flags, make_table, plan_for, train
from tests.test_penalties import outputs_with
from wildtab_jax import api
from wildtab_jax.config.loading import load_own
from wildtab_jax.core import rng
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.records import OBJECTIVE_NAMES
from wildtab_jax.launch import handover
from wildtab_jax.layers import dropout
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.objectives import OBJECTIVES, Adversary, Batch, Definition, Objective, objective
from wildtab_jax.objectives.regression import mix_similar_rows
from wildtab_jax.planning.search import Search
from wildtab_jax.spaces import log_uniform, uniform, whole

WEIGHT = {"weight": log_uniform(1, 0.1, 10)}
MINE = """
import flax.linen as nn, jax.numpy as jnp
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.objectives import objective
from wildtab_jax.spaces import log_uniform, whole

POWER = 2

def size(values):
    return jnp.mean(jnp.abs(values) ** POWER)

@objective({"weight": log_uniform(1, 0.1, 10)})
def shrink(outputs, weight):
    return outputs.risks.mean() + weight * size(outputs.predictions)

class Net(nn.Module):
    width: int
    depth: int

    @nn.compact
    def __call__(self, x, hparams, train):
        for _ in range(self.depth):
            x = nn.Dropout(0.1, deterministic=not train)(nn.tanh(nn.Dense(self.width)(x)))
        return x

net = Extractor("net", Net, {"depth": whole(1, 1, 2)})
"""
CONFIG = """
from wildtab_jax.config import default_config

def get_config():
    config = default_config()
    config.objectives = ("erm", shrink)
    config.model.name = net
    return config
"""
OWN = {"objectives": "shrink", "search.space.layers": None, "search.seeds": 1}


def search(project, source, *more, code=0):
    (path := project.table.with_name("config.py")).write_text(source)
    argv = flags(project.table, project.workdir, OWN)
    return project.command(*argv, f"--config={path}", *more, code=code)


def test_a_loaded_report_predicts_once_it_is_given_the_users_model(project):
    search(project, MINE + CONFIG)
    net = load_own(str(project.table.with_name("config.py")))["net"]
    with pytest.raises(UserError, match=r"own=\["):
        api.load(project.workdir).predictor.predict(make_table(20))
    report = api.load(project.workdir, own=[net])
    rows = make_table().iloc[report.splits.query("split == 'test_out'")["row"]]
    error = (report.predictor.predict(rows)["prediction"] - rows["y"]).abs().mean()
    assert error == pytest.approx(report.scores["test_out"]["shrink"], rel=1e-4)


def test_own_code_is_sliced_and_reported_and_never_mixed_with_other_code(project):
    assert "Other slices" in search(project, MINE + CONFIG, "--slice=0/2")
    reworded = MINE.replace("values", "numbers").replace("POWER = 2", "POWER = 2  # squares")
    assert "shrink" in search(project, reworded + CONFIG)
    runs = project.read("runs.csv")
    assert runs[["model", "objective"]].values.tolist() == [["net", "shrink"]] * 2
    assert runs["weight"].nunique() == 2
    for old, new, owner in (("POWER = 2", "POWER = 1", "shrink"), ("tanh", "relu", "net")):
        message = search(project, MINE.replace(old, new) + CONFIG, code=2)
        assert f"the code of {owner}" in message


def test_own_code_in_another_file_reaches_launched_jobs(project):
    project.table.with_name("beside_the_config.py").write_text(MINE)
    config = "from beside_the_config import net, shrink\n" + CONFIG
    search(project, MINE + CONFIG)
    whole_search, project.workdir = project.workdir, project.workdir.with_name("launched")
    search(project, config, "launch", "--slices=1", "--local")
    assert differences(whole_search, project.workdir) == []


def test_an_own_objective_is_paired_with_erm():
    @objective(WEIGHT)
    def mine(outputs, weight):
        return outputs.risks.mean() + weight * jnp.square(outputs.features).mean()

    snapshots = train(plan_for({"objectives": ("erm", mine), "search.space.weight": 0}))
    assert len(snapshots) == 8
    for run, snapshot in snapshots.items():
        paired = snapshots[run._replace(objective="erm")]
        np.testing.assert_allclose(
            snapshot.record.errors["valid_in"], paired.record.errors["valid_in"], rtol=1e-5
        )


def penalised_by(penalty, space=WEIGHT):
    def mine(outputs, weight):
        return outputs.risks.mean() + penalty(outputs, weight)

    return {"objectives": objective(space)(mine)}


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (lambda o, w: w * jax.lax.stop_gradient(o.risks.var()), "penalty with no gradient"),
        (lambda o, w: w * (o.predictions > o.targets).mean(), "penalty with no gradient"),
        (lambda o, w: w * o.targets.var(), "penalty with no gradient"),
        (lambda o, w: -o.risks.mean(), "has no gradient"),
        (lambda o, w: jnp.linalg.norm(o.risks - o.risks), "not finite"),
        (lambda o, w: w * o.risks, "must be a scalar"),
        (lambda o, w: np.var(np.asarray(o.risks)), r"test_extending.py, line \d+(?s:.*)jax.numpy"),
        (lambda o, w: o.risks.var() if w > 1 else 0, "jnp.where"),
        (lambda o, w: o.risk, "no attribute 'risk'"),
    ],
)
def test_a_faulty_objective_is_caught_before_training(penalty, message):
    with pytest.raises(UserError, match=message):
        plan_for(penalised_by(penalty))


@pytest.mark.parametrize(
    "penalty",
    [
        lambda o, w: w * jax.nn.relu(o.risks.max() - 20),
        lambda o, w: jnp.where(o.step > 5000, w, 0) * o.risks.var(),
    ],
)
def test_a_penalty_that_is_only_sometimes_active_is_accepted(penalty):
    assert plan_for(penalised_by(penalty)).methods.digests.keys() == {"mine"}


class Narrow(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, hparams, train):
        return nn.Dense(3)(x)


class AlwaysDropping(Narrow):
    @nn.compact
    def __call__(self, x, hparams, train):
        return dropout(nn.Dense(self.width)(x), 0.1, self.make_rng("dropout"))


def stateful(init):
    def loss(count, outputs):
        return outputs.risks.mean() + count * outputs.risks.var(), count + 0.01

    return Definition("stateful", lambda: Objective(loss, init), {})


def test_state_may_be_a_plain_number():
    snapshots = train(plan_for({"objectives": stateful(lambda _: 0.0)}))
    assert {each.record.status for each in snapshots.values()} == {"done"}


def test_the_digest_sees_every_input_the_second_player_and_each_variant_of_a_model():
    def digests(factor):
        def loss(state, outputs):
            guesses = jax.lax.stop_gradient(outputs.features) @ outputs.adversary
            return outputs.risks.max() + factor * guesses.mean(), state

        class Net(nn.Module):
            width: int
            kind: int

            @nn.compact
            def __call__(self, x, hparams, train):
                return nn.Dense(self.width)(x) * (factor if self.kind == 77 else 1)

        def scale(key, batch):
            return batch._replace(inputs=batch.inputs.at[..., -1].multiply(factor))

        @objective({}, augment=scale)
        def scaled(outputs):
            return outputs.risks.mean()

        player = Adversary(lambda key, width, domains: jnp.ones(width), lambda step, update: update)
        game = Definition("game", lambda: Objective(loss, adversary=player), {})
        model = Extractor("net", Net, {"kind": whole(0, 0, 99)})
        settings = {"objectives": [scaled, game], "model.name": model, "search.space.kind": 77}
        return plan_for(settings | {"search.space.layers": None}).methods.digests

    assert len(first := digests(2)) == 3 and first == digests(2)
    assert not set(first.values()) & set(digests(3).values())


POWER = 2


def size(values):
    return jnp.mean(values**POWER)


def test_a_job_takes_the_digest_of_the_code_that_it_finds(tmp_path, monkeypatch):
    plan = plan_for(penalised_by(lambda outputs, weight: size(outputs.risks)))
    handover.write_search(tmp_path, Search((plan,)))
    assert handover.read_search(tmp_path).latest.methods.digests == plan.methods.digests
    monkeypatch.setitem(globals(), "POWER", 4)
    assert handover.read_search(tmp_path).latest.methods.digests != plan.methods.digests


class Normalised(Narrow):
    @nn.compact
    def __call__(self, x, hparams, train):
        return nn.BatchNorm(not train)(nn.Dense(self.width)(x))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objectives": [len]}, "@objective"),
        ({"objectives": [OBJECTIVES["irm"]]}, "'irm' is taken"),
        ({"objectives": [objective({})(lambda outputs: 0)]}, "lower-case"),
        (penalised_by(max, {"dropout": uniform(0, 0, 1)}), "hyperparameter 'dropout'"),
        (penalised_by(max, {"weight": (0.1, 10)}), "wildtab_jax.spaces"),
        ({"model.name": Extractor("narrow", Narrow)}, r"features must be \(7, 8\)"),
        ({"model.name": Extractor("normalised", Normalised)}, "batch_stats"),
        ({"model.name": Extractor("wide", Narrow, {"width": whole(1, 1, 2)})}, "'width'"),
        ({"model.name": Extractor("noisy", AlwaysDropping)}, "dropout"),
        (
            {
                "model.name": Extractor("a", Narrow, {"eta": uniform(0, 0, 1)}),
                "objectives": "group_dro",
            },
            "'eta'",
        ),
        ({"objectives": stateful(lambda _: jax.random.key(0))}, "random key"),
        ({"objectives": "anchor", "data.task": "classification", "data.target": "kind"}, "regress"),
    ],
)
def test_a_wrong_definition_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        plan_for(settings | {"search.space.layers": None})


def test_the_listed_names_are_the_objectives():
    assert tuple(OBJECTIVES) == OBJECTIVE_NAMES


def test_anchor_regression_has_its_papers_closed_form_solution():
    random, gamma = np.random.default_rng(0), 7.0
    x = random.normal(size=(3, 20, 2)) + random.normal(size=(3, 1, 2))
    y = x.sum(axis=2) + random.normal(size=(3, 20)) + random.normal(size=(3, 1))
    # Least squares, after scaling by the root of gamma the part that the anchor explains.
    xs, ys = (each + (gamma**0.5 - 1) * each.mean(axis=1, keepdims=True) for each in (x, y))
    solution = np.linalg.lstsq(xs.reshape(60, 2), ys.ravel())[0]

    def loss(weights):
        outputs = outputs_with(jnp.square(x @ weights - y).mean(axis=1), None)
        outputs = outputs._replace(predictions=x @ weights, targets=y)
        return OBJECTIVES["anchor"].bind({"anchor_gamma": gamma}).loss((), outputs)[0]

    np.testing.assert_allclose(jax.grad(loss)(jnp.array(solution)), 0, atol=1e-4)


def test_c_mixup_draws_partners_by_the_kernel_and_shares_from_a_beta():
    targets = jnp.array([[0.0, 1.0], [2.0, 50.0]])
    batch = Batch(jnp.eye(4).reshape(2, 2, 4), targets, jnp.arange(2))
    keys = jax.random.split(rng.key(0), 4000)
    mixed = jax.jit(jax.vmap(lambda key: mix_similar_rows(key, batch, 2.0, 1.0)))(keys)
    np.testing.assert_allclose(mixed.inputs @ targets.ravel(), mixed.targets, atol=1e-4)
    first_row = mixed.inputs[:, 0, 0]
    near = 1 / (1 + np.exp(-1.5))  # exp(-1/2) against exp(-4/2)
    np.testing.assert_allclose((first_row > 0).mean(axis=0), [1, near, 1 - near, 0], atol=0.02)
    np.testing.assert_allclose([first_row[:, 0].mean(), first_row[:, 0].var()], [0.5, 0.05], 0.05)
