"""Real processes, stopped by real signals."""

import random
import signal
import subprocess
import sys
import time

import pandas as pd

from tests.helpers import flags
from wildtab_jax.store.checkpoints import Checkpoints
from wildtab_jax.sweep.progress import Tracker

SETTINGS = {"objectives": "group_dro,dann", "train.steps": 60_000, "train.evaluations": 30}
SETTINGS |= {"search.draws": 3}


def start(project, save_seconds):
    script = (
        "import sys, wildtab_jax.main, wildtab_jax.sweep.run;"
        f"wildtab_jax.sweep.run.SAVE_SECONDS = {save_seconds};"
        "sys.exit(wildtab_jax.main.main())"
    )
    command = [sys.executable, "-u", "-c", script, *flags(project.table, project.workdir, SETTINGS)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def steps_saved(project):
    return sum(record.step for record in Checkpoints(project.workdir).records().values())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_kills_and_interrupts_change_no_result(project):
    project.search(SETTINGS)
    unbroken = {name: project.read(name) for name in ("runs.csv", "results.csv")}
    project.workdir = project.workdir.with_name("broken")
    moments = random.Random(0)

    # Saving without pause makes it likely that a signal lands inside a save.
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        before = steps_saved(project)
        with start(project, save_seconds=0) as process:
            wait_until(lambda before=before: steps_saved(project) > before)
            time.sleep(moments.uniform(0, 0.2))
            process.send_signal(number)
            _, errors = process.communicate()
        assert process.returncode == (-number if number == signal.SIGKILL else 130), errors
        assert "Traceback" not in errors
        assert steps_saved(project) > before
        assert "Unfinished" in project.command("report", f"--workdir={project.workdir}")

    project.search(SETTINGS)
    for name, expected in unbroken.items():
        pd.testing.assert_frame_equal(project.read(name), expected, check_exact=True)
    assert not list(project.workdir.glob("checkpoints/running-*"))


def test_ctrl_c_saves_the_work_since_the_last_save(project, monkeypatch):
    def interrupt(_, records):
        if list(records):
            signal.raise_signal(signal.SIGINT)
            monkeypatch.undo()

    monkeypatch.setattr(Tracker, "update", interrupt)
    assert "resume" in project.search(SETTINGS, code=130)
    assert steps_saved(project) > 0
