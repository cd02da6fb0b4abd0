import itertools

import numpy as np
import pytest
from scipy import stats

from experiments.verdict_simulation import WORLDS, outcomes
from tests.helpers import ROLES, SMALL, make_table
from wildtab_jax import api
from wildtab_jax.analysis.ratios import Ratio, Runs, compare, expected_error, joint_intervals
from wildtab_jax.analysis.verdict import outcome

pytestmark = pytest.mark.usefixtures("unoptimised")


def runs_of(scores, errors, draws):
    """On one source and one period."""
    sums = np.tile(np.array(errors, float)[None, :, None], 2)
    return Runs(np.arange(len(scores)), np.array([scores], float), sums, draws)


def test_the_expected_error_is_the_mean_winners_over_every_possible_search():
    scores, errors = np.random.default_rng(0).random((2, 7))
    searches = map(list, itertools.combinations(range(7), 3))
    winners = [errors[each][scores[each].argmin()] for each in searches]
    assert expected_error(runs_of(scores, errors, 3), 1) == pytest.approx(np.mean(winners))


def test_a_run_that_diverged_never_wins():
    assert expected_error(runs_of([np.inf, 1, 2], [0, 5, 7], 3), 1) == pytest.approx(5)


def test_errors_in_proportion_give_their_ratio():
    scores, errors = 1 + np.random.default_rng(0).random((2, 30))
    erm, rival = runs_of(scores, errors, 10), runs_of(scores, 3 * errors, 10)
    (ratio,) = compare(erm, [rival], np.ones(1), np.ones(1))
    np.testing.assert_allclose(ratio[:3], 3)


def test_one_comparison_gets_students_interval():
    logs = np.log([0.9, 1.0, 1.3, 1.1, 1.2])
    deviations = (logs - logs.mean()) / np.sqrt(5 * 4)
    (ratio,) = joint_intervals(logs.mean()[None], deviations[None], np.array([4]), [{}])
    expected = stats.ttest_1samp(logs, 0).confidence_interval()
    np.testing.assert_allclose(np.log([ratio.low, ratio.high]), expected, rtol=0.03)


def test_nine_comparisons_with_one_control_get_dunnetts_width():
    deviations = np.hstack([np.ones((9, 1)), np.eye(9)]) / np.sqrt(2)
    first, *_ = joint_intervals(np.zeros(9), deviations, np.full(9, 1e9), [{}] * 9)
    assert np.log(first.high) == pytest.approx(2.69, abs=0.05)  # from Dunnett's table of 1964


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.9, 0.99, "better"),
        (0.96, 1.4, "no better"),
        (0.94, 1.01, "unclear"),
        (1.01, 1.02, "worse"),
    ],
)
def test_outcomes(low, high, expected):
    assert outcome(Ratio((low + high) / 2, low, high, {})) == expected


@pytest.mark.parametrize("world", ["typical", "most draws stall", "4 sources", "2 seeds"])
def test_equal_methods_seldom_get_a_winner(world):
    assert (outcomes(WORLDS[world], gain=0, studies=150) == "better").any(axis=1).mean() <= 0.055


def test_a_gain_of_a_tenth_is_found_nine_times_in_ten():
    assert (outcomes(WORLDS["typical"], gain=0.1, studies=100)[:, 0] == "better").mean() >= 0.9


# So large a weight stalls IB-ERM from its first step.
STALLING = {
    "objectives": "erm,ib_erm,group_dro",
    "train.steps": 200,
    "search.space.lr": (3e-3, 5e-3),
    "search.space.ib_weight": 1e6,
    "search.space.ib_anneal": 1,
    "search.draws": 3,
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return [
        api.compare(
            make_table(seed=seed),
            **ROLES,
            workdir=folder / name,
            settings=SMALL | STALLING,
            quiet=True,
        )
        for seed, name in enumerate(["north", "<south>", "west"])
    ]


def test_a_stalled_objective_is_called_worse_and_said_to_have_stalled(reports, project):
    assert reports[0].verdict.loc["ib_erm", "verdict"] == "worse"
    printed = project.command("report", f"--workdir={reports[0].workdir}")
    assert "Most draws stalled for ib_erm (100%):" in printed


def test_only_an_unclear_verdict_names_a_flag_that_would_settle_it(reports):
    for verdict in (each.verdict for each in reports):
        has_flag = verdict["to_settle"].str.match(r"--config\.\w+\.(draws|seeds|folds)=\d+$")
        assert has_flag.tolist() == (verdict["verdict"] == "unclear").tolist()


def test_one_seed_decides_nothing(tmp_path):
    settings = SMALL | STALLING | {"search.seeds": 1}
    report = api.compare(make_table(), **ROLES, workdir=tmp_path, settings=settings, quiet=True)
    assert set(report.verdict["verdict"]) == {"unclear"}
    assert set(report.verdict["to_settle"]) == {"--config.search.seeds=3"}


def test_several_tables_get_one_verdict(reports, project, tmp_path):
    workdirs = [each.workdir for each in reports]
    printed = project.command(
        "report", *(f"--workdir={each}" for each in workdirs), f"--output={tmp_path / 'all'}"
    )
    assert "ib_erm" in printed
    page = (tmp_path / "all" / "report.html").read_text()
    assert "&lt;south&gt;" in page
    assert "<south>" not in page

    summary = api.overview(workdirs, quiet=True).summary
    ratios = [each.verdict.loc["ib_erm", "ratio"] for each in reports]
    assert summary.loc["ib_erm", "ratio"] == pytest.approx(stats.gmean(ratios))
    assert summary.loc["ib_erm", ["verdict", "mean_rank"]].tolist() == ["worse", 3]
