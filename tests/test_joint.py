"""In a joint program, each run trains as it would alone."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_close, assert_same_run, make_table, plan_for, train, train_alone
from wildtab_jax import penalties
from wildtab_jax.core import devices
from wildtab_jax.core.records import PAPER_OBJECTIVES
from wildtab_jax.models.extractor import Extractor
from wildtab_jax.objectives import OBJECTIVES, objective
from wildtab_jax.spaces import uniform, whole
from wildtab_jax.sweep import sizing
from wildtab_jax.trainer.scoring import masked_sums

pytestmark = pytest.mark.usefixtures("wide", "unoptimised")

TWENTY = {"train.steps": 20, "train.evaluations": 3, "search.space.lr": 0.003}
# Under MAE a gradient can cancel down to its rounding, which Adam then follows at full speed.
TWENTY |= {"train.loss": "mse"}
DEPTHS = TWENTY | {"search.space.layers": "1,3", "search.draws": 3, "search.seeds": 1}
# So that every schedule turns within the twenty steps.
ANNEALS = {
    f"search.space.{name}": 7 for name in ("irm_anneal", "ib_anneal", "vrex_anneal", "burnin")
}


def groups_of(plan, count=1):
    machine = devices.Machine(jax.sharding.AbstractMesh((count,), ("lane",)), memory=0)
    return sizing.join(plan, plan.cohorts(plan.runs), machine)


def assert_as_alone(settings, programs=1, table=None):
    plan = plan_for(settings, table)
    assert len(groups_of(plan)) == programs
    assert_close(train(plan), train_alone(plan))
    return plan


def test_runs_of_every_objective_and_depth_match_themselves_alone():
    plan = assert_as_alone(DEPTHS | ANNEALS | {"objectives": ",".join(OBJECTIVES)})
    assert len({run.hparams["layers"] for run in plan.runs}) > 1


def test_classes_match_with_more_domains_than_a_step_takes():
    classes = {"data.target": "kind", "data.task": "classification", "train.loss": "mae"}
    settings = DEPTHS | classes | {"objectives": "irm,group_dro,dann", "search.draws": 2}
    assert_as_alone(settings, table=make_table(sites=20))


@pytest.mark.parametrize(
    ("model", "pins"),
    [
        ("mlp_plr", {"embedding": "1,6", "frequencies": "1,6", "sigma": "0.1,1"}),
        ("mlp_t_lr", {"embedding": "1,6", "max_leaves": "2,8"}),
    ],
)
def test_embeddings_of_different_sizes_match(model, pins):
    settings = DEPTHS | {f"search.space.{name}": value for name, value in pins.items()}
    plan = assert_as_alone(settings | {"model.name": model, "objectives": "erm,coral"})
    assert len({plan.program(run).model for run in plan.runs}) > 1


@pytest.mark.parametrize(
    ("model", "size"), [("mlp_plr", "frequencies"), ("mlp_t_lr", "max_leaves")]
)
def test_large_embeddings_are_padded_only_to_a_multiple_of_eight(monkeypatch, model, size):
    monkeypatch.setattr(sizing, "_CLOSE_FLOPS", 0)
    # Among 100,000 weights, some gradient is so near zero that Adam magnifies its rounding.
    gentle = {"search.space.layers": 1, "search.space.lr": 3e-4}
    plan = assert_as_alone(DEPTHS | gentle | {"model.name": model})
    for slot in groups_of(plan, 2)[0]:
        embedding = slot.program.model.embedding
        encoded = embedding.frequencies if model == "mlp_plr" else embedding.bins
        for name, padded in ((size, encoded), ("embedding", embedding.size)):
            assert padded % 8 == 0 and 0 <= padded - max(run.hparams[name] for run in slot.runs) < 8


def test_transformers_match():
    small = {"model.name": "ft_transformer", "model.blocks": 1, "search.space.layers": None}
    plan = plan_for(DEPTHS | small | {"model.heads": 1, "objectives": "erm,coral"})
    alone = train_alone(plan)
    # Only by their scores, since the keys' biases have no effect and so drift with the rounding.
    for run, got in train(plan).items():
        expected = alone[run].record.metrics["valid_in"]["mae"]
        np.testing.assert_allclose(got.record.metrics["valid_in"]["mae"], expected, rtol=1e-4)


class Stack(nn.Module):
    width: int
    blocks: int = 1

    @nn.compact
    def __call__(self, x, hparams, *, train):
        for _ in range(self.blocks):
            x = nn.Dropout(0.1, deterministic=not train)(nn.tanh(nn.Dense(self.width)(x)))
        return x


def test_a_users_own_objectives_and_model_join_in():
    def add_noise(key, batch, size):
        return batch._replace(
            inputs=batch.inputs + size * jax.random.normal(key, batch.inputs.shape)
        )

    @objective({"size": uniform(0.1, 0, 1)}, augment=add_noise)
    def noisy(outputs, size):
        return outputs.risks.max()

    @objective({"size": whole(2, 1, 3)})  # the same name, of another type
    def looping(outputs, size):
        add = lambda index, total: total + (index < size) * jnp.square(outputs.features).mean()  # noqa: E731
        return outputs.risks.mean() + jax.lax.fori_loop(0, 3, add, 0.0) * (1 << size)

    model = Extractor("stack", Stack, {"blocks": whole(1, 1, 2)})
    own = {"objectives": ["erm", noisy, looping], "model.name": model, "search.space.layers": None}
    plan = assert_as_alone(DEPTHS | own | {"search.draws": 4})
    assert {run.hparams["blocks"] for run in plan.runs} == {1, 2}


def test_an_objective_that_changes_the_number_of_rows_has_a_program_of_its_own():
    def halve(key, batch):
        return batch._replace(inputs=batch.inputs[:, ::2], targets=batch.targets[:, ::2])

    @objective({}, augment=halve)
    def thinned(outputs):
        return outputs.risks.mean()

    assert_as_alone(TWENTY | {"objectives": ["erm", thinned]}, programs=2)


def test_an_objective_is_traced_for_its_own_lanes_alone():
    lanes_seen = []

    @jax.custom_batching.custom_vmap
    def watched(step):
        return step

    @watched.def_vmap
    def _(lanes, batched, step):
        lanes_seen.append(lanes)
        return step, batched[0]

    @objective({})
    def worst(outputs):
        return outputs.risks.max() + watched(outputs.step)

    plan = plan_for(DEPTHS | {"objectives": ["erm", worst, "vrex"]})
    lanes_seen.clear()
    train(plan)
    assert set(lanes_seen) == {3}


@pytest.mark.parametrize("lr", [1e4, 1e30])
def test_a_diverged_run_harms_no_neighbour_and_a_search_repeats_itself(lr):
    plan = plan_for(DEPTHS | {"objectives": "erm,mmd,dann"})
    victims = {run.id for run in plan.runs if run.id.draw == 1}
    runs = [
        run._replace(hparams={**run.hparams, "lr": lr}) if run.id in victims else run
        for run in plan.runs
    ]
    healthy = train(plan)
    for run, got in train(dataclasses.replace(plan, runs=tuple(runs))).items():
        if run in victims:
            assert got.record.status == "diverged"
        else:
            assert_same_run(got, healthy[run])


def test_splits_of_many_chunks_are_scored_over_several_calls(monkeypatch):
    monkeypatch.setattr(sizing, "_WIDE_CHUNKS_PER_CALL", 2)
    assert_as_alone(TWENTY, table=make_table(rows=40_000))


@pytest.mark.parametrize("model", ["mlp", "mlp_plr", "mlp_t_lr"])
@pytest.mark.parametrize("count", [1, 4])
def test_the_papers_vessel_search_is_one_program(model, count):
    paper = {"search.space.layers": None, "search.draws": 20, "search.seeds": 3}
    paper |= {"objectives": PAPER_OBJECTIVES, "model.width": 64, "train.batch_size": 128}
    plan = plan_for(paper | {"model.name": model})
    (group,) = groups_of(plan, count)
    assert {run.id for run in sizing.lane_runs(group)} == {run.id for run in plan.runs}
    if model == "mlp":
        needed = sum(run.hparams["layers"] for run in plan.runs)
        assert len(group) == 600 // count
        assert needed > 0.9 * count * sum(slot.program.model.layers for slot in group)


def test_masked_sums_leave_out_fillers_and_keep_a_nan_to_its_own_cell():
    values = jnp.array([[1, 10], [2, 20], [np.nan, np.inf], [4, np.nan], [8, 80]])
    got = masked_sums(values, jnp.array([2, 0, -1, 3, 2]), 4)
    np.testing.assert_array_equal(got, [[2, 20], [0, 0], [9, 90], [4, np.nan]])


@pytest.mark.parametrize("search", [penalties._bisect, penalties._grid_search])
@pytest.mark.usefixtures("check")  # in both precisions
def test_both_of_eqrms_searches_find_a_known_root(search):
    def root(square):
        return search(lambda point: point**2 > square, square.dtype)

    got = jax.jit(jax.vmap(root))(jnp.array([-1, 0.01, 0.25, 0.5, 0.81, 2]))
    np.testing.assert_allclose(
        got, [0, 0.1, 0.5, 0.5**0.5, 0.9, 1], atol=max(np.finfo(got.dtype).eps, 1e-9)
    )
