"""A run's result depends on its own settings, and on nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_same_run, make_table, plan_for, train
from wildtab_jax.analysis.selection import best_checkpoint
from wildtab_jax.core import xla
from wildtab_jax.core.records import RULES
from wildtab_jax.objectives import OBJECTIVES
from wildtab_jax.planning.plan import Cohort
from wildtab_jax.sweep import sizing
from wildtab_jax.sweep.cohort import train_cohort
from wildtab_jax.sweep.device_data import DeviceData

ALL = ",".join(OBJECTIVES)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_run_is_the_same_alone_in_either_lane_and_taking_turns(objective):
    plan = plan_for(
        {"objectives": objective, "model.width": 64, "train.batch_size": 128}
        | {"train.steps": 101, "train.evaluations": 3, "search.draws": 5, "search.seeds": 1}
    )
    together = train(plan)
    assert sorted(len(cohort.runs) for cohort in plan.cohorts(plan.runs)) == [2, 3]
    alone = train(plan, [Cohort(plan.program(run), (run,)) for run in plan.runs])
    assert len(alone) == 5
    for run in alone:
        assert_same_run(alone[run], together[run])


def test_a_padded_run_is_the_same_beside_runs_of_any_depth():
    few = train(plan_for({"search.space.layers": "1,8", "search.seeds": 1}))
    plan = plan_for({"search.space.layers": "1,8", "search.draws": 20, "search.seeds": 3})
    assert {plan.program(run).model.layers for run in plan.runs} == {8}
    many = train(plan)
    for run in few:
        assert_same_run(few[run], many[run])


@pytest.mark.parametrize("objective", ["erm", "coral", "dann"])
def test_padded_and_unpadded_models_agree_over_20_steps(objective):
    plan = plan_for(
        {"objectives": objective, "search.space.layers": "1,3", "search.draws": 4}
        | {"train.steps": 20, "train.evaluations": 1, "search.space.lr": 0.003}
        # Under MAE a bias's gradient can cancel exactly, and Adam then magnifies its rounding.
        | {"train.loss": "mse"}
    )
    assert all(plan.program(run).model.padded for run in plan.runs)
    assert {run.hparams["layers"] for run in plan.runs} == {1, 2, 3}
    padded = train(plan)
    exact = train(plan, [Cohort(plan.exact_program(run), (run,)) for run in plan.runs])
    for run in plan.runs:
        got, expected = (
            (each[run.id].weights, each[run.id].record.metrics) for each in (padded, exact)
        )
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), got, expected)


def test_every_depth_shares_a_program_but_only_equal_depths_share_a_core():
    plan = plan_for({"search.space.layers": "1,8", "search.draws": 20})
    cohorts = plan.cohorts(plan.runs)
    assert len({cohort.program for cohort in cohorts}) == 1
    for cohort in cohorts:
        (depth,) = {run.hparams["layers"] for run in cohort.runs}
        assert plan.working_part(cohort).model.layers == depth
    # A layer's forward pass, backward pass and update are each skipped, and not just masked.
    program = sizing.prepare(plan, DeviceData(plan), cohorts[0]).advance.as_text()
    assert program.count(" conditional(") == 3 * 7


def test_players_that_take_turns_move_alike_beside_a_run_with_other_turns():
    settings = {"objectives": "dann", "search.space.disc_steps": "1,3", "search.draws": 6}
    plan = plan_for(settings | {"search.seeds": 1})
    by_turns = {run.hparams["disc_steps"]: run for run in plan.runs}
    mixed = train(plan, [Cohort(plan.program(plan.runs[0]), (by_turns[1], by_turns[2]))])
    alone = train(plan, [Cohort(plan.program(by_turns[n]), (by_turns[n],)) for n in (1, 2)])
    for run in alone:
        assert_same_run(mixed[run], alone[run])


def test_long_runs_get_exact_programs():
    plan = plan_for({"search.space.layers": "1,8", "train.steps": 10**8})
    assert all(plan.program(run) == plan.exact_program(run) for run in plan.runs)


@pytest.mark.parametrize("objective", ["group_dro", "dann"])
def test_resuming_from_any_moment_gives_the_unbroken_result(objective):
    plan = plan_for({"objectives": objective, "search.draws": 3, "search.seeds": 1})
    unbroken = train(plan)
    (cohort,) = plan.cohorts(plan.runs)
    data = DeviceData(plan)
    trainer = sizing.prepare(plan, data, cohort)._replace(most_steps=7)
    saved = {}
    for news in train_cohort(plan, data, trainer, cohort.runs, {}):
        saved |= {each.id: each.snapshot() for each in news}
        if not any(snapshot.record.finished for snapshot in saved.values()):
            for run, snapshot in train(plan, saved=saved).items():
                assert_same_run(snapshot, unbroken[run])
    assert saved.keys() == unbroken.keys()


def test_objectives_share_initial_weights_batches_and_dropout_with_erm():
    snapshots = train(plan_for({"objectives": "erm,coral", "search.space.penalty_weight": 0}))
    for run, snapshot in snapshots.items():
        paired = snapshots[run._replace(objective="erm")]
        np.testing.assert_allclose(
            snapshot.record.errors["valid_in"], paired.record.errors["valid_in"], rtol=1e-5
        )


@pytest.mark.parametrize("lr", [1e4, 1e30])
def test_a_diverged_run_is_marked_and_harms_no_neighbour(lr):
    plan = plan_for()
    healthy, victim = plan.runs[:2]
    victim = victim._replace(hparams={**victim.hparams, "lr": lr})
    snapshots = train(plan, [Cohort(plan.program(healthy), (victim, healthy))])
    assert_same_run(snapshots[healthy.id], train(plan)[healthy.id])
    assert snapshots[victim.id].record.status == "diverged"
    assert not any(best_checkpoint(snapshots[victim.id].record, rule) for rule in RULES)


def test_scores_are_those_of_the_kept_weights_in_the_targets_units():
    plan = plan_for({"search.space.lr": 0.05}, make_table(rows=20_000))  # splits of several chunks
    dataset = plan.dataset
    for record, weights, _ in train(plan).values():
        assert weights.keys() == {best_checkpoint(record, rule).evaluation for rule in RULES}
        for evaluation, kept in weights.items():
            for name, metrics in record.metrics.items():
                x, y, domains, *_ = dataset.splits[name]
                for layer in ("hidden_0", "hidden_1"):
                    x = np.maximum(
                        x @ kept[f"params/{layer}/kernel"] + kept[f"params/{layer}/bias"], 0
                    )
                output = x @ kept["params/head/kernel"][:, 0] + kept["params/head/bias"]
                error = np.abs(output * dataset.target.scale + dataset.target.mean - y)
                expected = [error.mean(), np.sqrt(np.mean(error**2)), 100 * np.mean(error / y)]
                np.testing.assert_allclose(
                    [metrics[each][evaluation] for each in ("mae", "rmse", "mape")],
                    expected,
                    rtol=1e-5,
                )
                if name in record.errors:
                    by_domain = [error[domains == each].mean() for each in domains.categories]
                    np.testing.assert_allclose(
                        record.errors[name][evaluation], by_domain, rtol=1e-5
                    )


def test_every_objective_learns():
    pins = {f"search.space.{name}_weight": 0.1 for name in ("irm", "ib", "vrex", "adv", "penalty")}
    plan = plan_for({"objectives": ALL, "train.steps": 600, "search.space.lr": 0.01, **pins})
    best = dict.fromkeys(OBJECTIVES, np.inf)
    for run, snapshot in train(plan).items():
        score = best_checkpoint(snapshot.record, "average_in").score
        best[run.objective] = min(best[run.objective], score)
    # Predicting the mean scores about 4.2, and the noise alone about 1.1.
    assert max(best.values()) < 1.6, best


@pytest.mark.parametrize("stack", [(), (3,)])
def test_bfloat16_products_round_their_operands_and_sum_in_float32(stack):
    random = np.random.default_rng(0)
    shapes = (40, 24), (24, 32), (40, 32)
    x, kernel, change = (random.standard_normal((2, *stack, *each), "f4") for each in shapes)

    def both_ways(x, kernel, change):
        with jax.default_matmul_precision(xla.BFLOAT16):
            product, pull_back = jax.vjp(xla.matmul, x, kernel)
        return product, *pull_back(change)

    got = jax.jit(jax.vmap(both_ways))(x, kernel, change)
    x, kernel, change = (each.astype(jnp.bfloat16).astype(float) for each in (x, kernel, change))
    expected = x @ kernel, change @ kernel.swapaxes(-1, -2), x.swapaxes(-1, -2) @ change
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_bfloat16_and_float32_nearly_agree_over_20_steps():
    settings = {"model.width": 32, "search.space.layers": "1,3", "search.space.lr": 0.003}
    settings |= {"train.steps": 20, "train.evaluations": 1}
    exact, rounded = (
        [each.record.errors["valid_in"] for each in train(plan_for(settings | more)).values()]
        for more in ({}, {"model.precision": "bfloat16"})
    )
    assert not np.array_equal(exact, rounded)
    np.testing.assert_allclose(np.mean(rounded, axis=2), np.mean(exact, axis=2), rtol=0.03)
