import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.helpers import plan_for
from wildtab_jax.config import Model
from wildtab_jax.core.families import find_family
from wildtab_jax.objectives import OBJECTIVES
from wildtab_jax.planning import draws

EVERYTHING = {**find_family("mlp", Model(), {}).space}
for definition in list(OBJECTIVES.values())[:10]:
    EVERYTHING |= definition.space
DRAWS = [draws.sample(EVERYTHING, draw, seed=0, steps=20_000) for draw in range(1, 3001)]


def drawn(name):
    return np.array([values[name] for values in DRAWS])


def test_draw_zero_is_the_papers_defaults():
    assert draws.sample(EVERYTHING, 0, 1, 20_000) == {
        "layers": 4,
        "dropout": 0,
        "lr": 1e-4,
        "weight_decay": 0,
        "penalty_weight": 1,
        "adv_weight": 1,
        "disc_steps": 1,
        "grad_penalty": 0,
        "beta1": 0.5,
        "disc_lr": 1e-4,
        "disc_weight_decay": 0,
        "eta": 0.01,
        "quantile": 0.75,
        "burnin": 500,
        "lr_after_burnin": 1e-4,
        "ib_weight": 100,
        "ib_anneal": 500,
        "irm_weight": 100,
        "irm_anneal": 500,
        "vrex_weight": 10,
        "vrex_anneal": 500,
    }


@pytest.mark.parametrize(
    ("name", "distribution"),
    {
        "dropout": stats.uniform(0, 0.5),
        "quantile": stats.uniform(0.5, 0.49),
        "lr": stats.loguniform(5e-5, 5e-3),
        "weight_decay": stats.loguniform(1e-6, 1e-3),
        "penalty_weight": stats.loguniform(0.1, 10),
        "adv_weight": stats.loguniform(0.01, 100),
        "grad_penalty": stats.loguniform(0.01, 10),
        "eta": stats.loguniform(1e-3, 10),
        "burnin": stats.loguniform(10**2.5, 10**3.5),
        **dict.fromkeys(["irm_weight", "ib_weight", "vrex_weight"], stats.loguniform(0.1, 1e5)),
    }.items(),
)
def test_draws_follow_the_papers_tables(name, distribution):
    assert stats.kstest(drawn(name), distribution.cdf).pvalue > 1e-4


def test_discrete_draws_follow_the_papers_tables():
    def shares(values):
        return np.bincount(values.astype(int)) / len(values)

    np.testing.assert_allclose(shares(drawn("layers")), [0] + [1 / 8] * 8, atol=0.025)
    doublings = np.diff(np.log2(np.arange(1, 9)))
    np.testing.assert_allclose(shares(drawn("disc_steps")), [0, *doublings / 3], atol=0.03)
    np.testing.assert_allclose(shares(2 * drawn("beta1")), [0.5, 0.5], atol=0.03)
    for name in ("irm_anneal", "ib_anneal", "vrex_anneal"):
        np.testing.assert_allclose(shares(np.log10(drawn(name))), [0.25] * 4, atol=0.03)
    assert (drawn("disc_lr") == drawn("lr")).all()


def test_short_runs_shrink_drawn_lengths_but_not_pinned_ones():
    space = draws.edit(EVERYTHING, {"burnin": (700,)})
    assert draws.sample(space, 0, 0, steps=2000)["irm_anneal"] == 50
    assert draws.sample(space, 0, 0, steps=10**6)["irm_anneal"] == 500
    assert draws.sample(space, 1, 0, steps=2000)["irm_anneal"] == DRAWS[0]["irm_anneal"] // 10
    assert draws.sample(space, 1, 0, steps=2000)["burnin"] == 700


@given(name=st.sampled_from(["lr", "dropout", "beta1", "disc_lr", "eta"]), draw=st.integers(0, 30))
def test_a_range_holds_every_draw_and_moves_nothing_unrelated(name, draw):
    edited = draws.sample(draws.edit(EVERYTHING, {name: (0.2, 0.3)}), draw, 0, 20_000)
    original = draws.sample(EVERYTHING, draw, 0, 20_000)
    assert 0.2 <= edited[name] <= 0.3
    followers = {"disc_lr", "lr_after_burnin"} if name == "lr" else set()
    assert {key for key in edited if edited[key] != original[key]} == {name} | followers


def test_objectives_share_model_settings_and_seeds_do_not():
    runs = {run.id[1:]: run.hparams for run in plan_for({"objectives": "erm,irm"}).runs}
    assert runs["erm", 1, 0].items() <= runs["irm", 1, 0].items()
    assert runs["erm", 1, 0]["lr"] != runs["erm", 1, 1]["lr"]
