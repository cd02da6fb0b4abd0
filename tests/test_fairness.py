"""The defaults that give every objective a fair search: IRM's squared penalty, and the ranges."""

import jax.numpy as jnp
import pytest

from tests.helpers import plan_for
from tests.test_penalties import outputs_with
from wildtab_jax.config import load_config
from wildtab_jax.objectives import OBJECTIVES, TABLE_RANGES
from wildtab_jax.planning.methods import find_methods

# One domain, in which the residuals are 1 and 3.
ROWS = {"predictions": jnp.array([[2.0, 4.0]]), "targets": jnp.array([[1.0, 1.0]]), "loss": "mae"}


def first_loss(plan, name, anneal):
    hparams = {"irm_weight": 0.5, "irm_anneal": anneal, "ib_weight": 0.0, "ib_anneal": 0}
    outputs = outputs_with(jnp.array([2.0]), None)._replace(
        features=jnp.zeros((1, 2, 1)), step=0, **ROWS
    )
    return plan.methods.objectives[name].bind(hparams).loss((), outputs)[0]


def spaces_of(config, settings):
    methods = find_methods(load_config(f"configs/{config}.py", settings)[1]).by_name
    return {name: methods[name].space for name in TABLE_RANGES}


@pytest.mark.parametrize("name", ["irm", "ib_irm"])
@pytest.mark.parametrize(("form", "penalty"), [(None, 4 * 24), ("mse", 4 * 24), ("risk", 2 * 4)])
def test_irms_penalty_is_on_the_squared_loss_while_the_risk_stays_mae(name, form, penalty):
    """A row's derivative in the scale is its prediction times 2 residuals, or times their sign."""
    plan = plan_for({"objectives": name, "train.irm_loss": form})
    loss = first_loss(plan, name, anneal=0)
    assert plan.loss == "mae"
    assert loss == pytest.approx(2 + 0.5 * penalty)


def test_runs_under_the_two_forms_are_not_mixed(project):
    project.search({"objectives": "irm"})
    refusal = project.search({"objectives": "irm", "train.irm_loss": "risk"}, code=2)
    assert "train.irm_loss was 'mse'" in refusal


@pytest.mark.parametrize(
    ("config", "ranges", "are_papers"),
    [
        ("vpower_r", None, True),
        ("vpower_r", "table", False),
        ("flights", None, False),
        ("flights", "paper", True),
    ],
)
def test_the_papers_data_keeps_the_papers_ranges_unless_told(config, ranges, are_papers):
    for name, space in spaces_of(config, {"search.ranges": ranges}).items():
        assert space == OBJECTIVES[name].space | ({} if are_papers else TABLE_RANGES[name])
        assert (space == OBJECTIVES[name].space) == are_papers


def test_the_users_own_range_wins_over_either():
    spaces = spaces_of("flights", {"search.space.irm_weight": "100,1000"})
    assert spaces["irm"]["irm_weight"].range == (100, 1000)


@pytest.mark.parametrize("name", ["irm", "ib_irm"])
@pytest.mark.parametrize(("ranges", "early"), [("table", 0), ("paper", 1)])
def test_on_a_table_irms_penalty_waits_for_its_anneal(name, ranges, early):
    plan = plan_for({"objectives": name, "search.ranges": ranges})
    loss = first_loss(plan, name, anneal=1)
    assert loss == pytest.approx(2 + early * 4 * 24)
