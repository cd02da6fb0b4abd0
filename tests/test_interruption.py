"""Real processes, stopped by real signals."""

import signal

from experiments import kills
from tests.helpers import flags
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.sweep.progress import Tracker

SETTINGS = {"objectives": "group_dro,dann", "train.steps": 30_000, "train.evaluations": 30}
SETTINGS |= {"search.draws": 3}


def steps_saved(project):
    return sum(record.step for record in Checkpoints(project.workdir).records().values())


def test_kills_over_concurrent_slices_lose_nothing_and_change_no_result(project):
    project.search(SETTINGS)
    broken = project.workdir.with_name("broken [1]")
    search = [each for each in flags(project.table, broken, SETTINGS) if "--workdir" not in each]
    assert kills.harass(search, broken, kills=4, patience=0.3) == 4
    project.command(*search, f"--workdir={broken}")
    assert kills.differences(project.workdir, broken) == []
    assert not list(broken.glob("checkpoints/running-*"))


def test_ctrl_c_saves_the_work_since_the_last_save(project, monkeypatch):
    def interrupt(_, records):
        if list(records):
            signal.raise_signal(signal.SIGINT)
            monkeypatch.undo()

    monkeypatch.setattr(Tracker, "update", interrupt)
    assert "resume" in project.search(SETTINGS, code=130)
    assert steps_saved(project) > 0
