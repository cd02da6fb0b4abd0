"""The embedded MLPs and the transformer, on the one trainer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.tree
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import assert_matches, assert_same_run, make_table, plan_for, train
from wildtab_jax.config import load_config
from wildtab_jax.core import rng
from wildtab_jax.core.records import PAPER_OBJECTIVES
from wildtab_jax.models import embeddings
from wildtab_jax.models.attention import Attention, Lines
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.models.embeddings import Periodic, PiecewiseLinear, bin_constants
from wildtab_jax.planning.methods import find_methods
from wildtab_jax.planning.plan import Cohort

SMALL = {
    "mlp_plr": {"search.space.frequencies": "4,8", "search.space.embedding": "4,8"},
    "mlp_t_lr": {"search.space.max_leaves": "4,8", "search.space.embedding": "4,8"},
    "ft_transformer": {"search.space.layers": None, "model.blocks": 1, "model.heads": 2},
}


def small(model, **settings):
    return {"model.name": model, **SMALL[model], "search.draws": 1, **settings}


@pytest.mark.parametrize(
    ("model", "task"),
    [("mlp_plr", "regression"), ("mlp_t_lr", "classification"), ("ft_transformer", "regression")],
)
def test_every_objective_trains_each_model(wide, model, task):
    table = make_table()
    table = table.assign(y=np.sign(table["a"])) if task == "classification" else table
    pins = {f"search.space.{name}_weight": 1e-4 for name in ("irm", "ib", "vrex", "adv", "penalty")}
    pins |= {"search.space.lr": 0.02, "search.space.sigma": 0.1 if model == "mlp_plr" else None}
    settings = small(model, objectives=",".join(PAPER_OBJECTIVES), **pins) | {
        "train.steps": 200,
        "data.task": task,
    }
    snapshots = train(plan_for(settings, table))
    assert len(snapshots) == 20
    for run, snapshot in snapshots.items():
        # A constant prediction scores about 4.2, or 50%.
        assert snapshot.record.errors["valid_in"].mean(axis=1).min() < (
            2.5 if task == "regression" else 10
        ), run


@pytest.mark.parametrize(
    ("model", "task"),
    [
        ("mlp_plr", "classification"),
        ("mlp_t_lr", "regression"),
        ("ft_transformer", "classification"),
    ],
)
def test_each_model_searches_resumes_and_reports_on_its_other_task(project, model, task):
    table = make_table()
    (table.assign(y=np.sign(table["a"])) if task == "classification" else table).to_parquet(
        project.table
    )
    settings = small(model, objectives="dann") | {"data.task": task}
    project.search(settings)
    assert "already" in project.search(settings)
    runs = project.read("runs.csv")
    assert (set(runs["model"]), set(runs["status"])) == ({model}, {"done"})


@pytest.mark.parametrize("model", ["mlp_plr", "mlp_t_lr"])
def test_buckets_agree_with_unpadded_models_and_hide_their_neighbours(model):
    sizes = dict.fromkeys(SMALL[model], "2,16")
    settings = small(model, objectives="coral", **sizes) | {
        "search.draws": 3,
        "search.space.layers": "1,3",
    }
    settings |= {"train.steps": 20, "train.evaluations": 1, "search.space.lr": 0.003}
    plan = plan_for(settings | ({"search.space.sigma": "0.1,1"} if model == "mlp_plr" else {}))
    runs = [run for run in plan.runs if run.id.draw]
    assert all(plan.program(run) != plan.exact_program(run) for run in runs)
    padded = train(plan)
    alone = train(plan, [Cohort(plan.program(run), (run,)) for run in runs])
    exact = train(plan, [Cohort(plan.exact_program(run), (run,)) for run in runs])
    for run in runs:
        assert_same_run(alone[run.id], padded[run.id])
        got, expected = (
            (each[run.id].weights, each[run.id].record.metrics) for each in (padded, exact)
        )
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-4), got, expected)
        assert got[0][0]["params/embedding/bias"].shape[1] == run.hparams["embedding"]


@pytest.mark.parametrize("model", ["mlp_plr", "mlp_t_lr"])
def test_the_papers_search_needs_few_programs_and_modest_padding(model):
    plan = plan_for(
        {
            "model.name": model,
            "model.width": 64,
            "search.space.layers": None,
            "search.draws": 20,
            "search.seeds": 3,
        }
    )
    assert len({plan.program(run) for run in plan.runs}) <= 9
    padded, exact = (
        [plan.step_flops(program(run)) for run in plan.runs]
        for program in (plan.program, plan.exact_program)
    )
    assert sum(padded) < 2 * sum(exact)
    assert sum(padded) < 0.6 * len(padded) * max(padded)


def test_bins_are_fitted_once_for_all_objectives(monkeypatch):
    fits, fit = [], sklearn.tree.DecisionTreeRegressor.fit
    monkeypatch.setattr(
        sklearn.tree.DecisionTreeRegressor,
        "fit",
        lambda *args: fits.append(args[3].sum()) or fit(*args),
    )
    plan = plan_for(small("mlp_t_lr", objectives="erm,dann"))
    train(plan)
    assert fits == [len(plan.dataset.splits["train"].rows)] * plan.inputs


@given(
    seed=st.integers(0, 999),
    leaves=st.integers(2, 20),
    least=st.integers(1, 40),
    classifying=st.booleans(),
)
def test_merging_equal_values_leaves_the_tree_as_it_was(seed, leaves, least, classifying):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3000, 1)).round(1).astype(np.float32)
    y = np.sin(2 * x[:, 0]) + random.normal(size=3000)
    y = np.digitize(y, [-0.5, 0.5]) if classifying else y
    kind = (
        sklearn.tree.DecisionTreeClassifier if classifying else sklearn.tree.DecisionTreeRegressor
    )
    nodes = (
        kind(max_leaf_nodes=leaves, min_samples_leaf=least, min_impurity_decrease=3e-4)
        .fit(x, y)
        .tree_
    )
    (edges,) = BinFitter(x, y, classifying).edges(leaves, least, 3e-4)
    np.testing.assert_array_equal(edges[1:-1], np.sort(nodes.threshold[nodes.feature == 0]))


def test_end_bins_extrapolate_and_a_constant_input_is_zeros():
    constants = bin_constants([np.array([0.0, 1, 3]), np.array([5.0])])
    params = {"kernel": np.tile([[1.0], [10.0]], (2, 1, 1)), "bias": np.full((2, 1), 100.0)}
    x = jnp.array([[-2.0, 0], [0.5, 5], [2, 5], [7, 9]])
    embedded = PiecewiseLinear(2, 1).apply({"params": params, "constants": constants}, x, {})
    np.testing.assert_allclose(embedded[..., 0] - 100, [[-2, 0], [0.5, 0], [6, 0], [31, 0]])


def value_and_gradient(function, argument):
    """The gradient is of a sum with unequal weights, so that no entry's can hide another's."""
    value, pull_back = jax.vjp(function, argument)
    return value, pull_back(jnp.cos(jnp.arange(value.size)).reshape(value.shape))


def test_looking_bins_up_equals_multiplying_by_all_of_them():
    by_lookup, by_product = (
        jax.jit(lambda x, bins, kernel, f=f: value_and_gradient(lambda k: f(x, bins, k), kernel))
        for f in (embeddings._by_lookup, embeddings._by_product)
    )

    @given(st.integers(0, 1000), st.lists(st.integers(0, 6), min_size=2, max_size=2))
    def agree(seed, counts):
        random = np.random.default_rng(seed)
        edges = [np.sort(random.permutation(9)[: count + 1]) - 4.0 for count in [6, *counts]]
        x = random.integers(-12, 13, (40, 3)) / 2  # on the edges, between them and beyond
        arguments = x, embeddings.Bins(**bin_constants(edges)), random.normal(size=(3, 6, 2))
        jax.tree.map(assert_matches, by_lookup(*arguments), by_product(*arguments))

    agree()


@pytest.mark.parametrize("heads", [1, 3])
def test_the_rearrangements_of_attention_give_its_result(heads):
    normal = np.random.default_rng(heads).normal
    lines = Lines(normal(size=(5, 4)), *normal(size=(2, 4, 6)))
    weights = [(normal(size=(6, 6)) / 3, normal(size=6)) for _ in "qkv"]
    kept = np.array([2.0, 0, 2, 2])  # after dropout, a query's weights no longer sum to 1

    @jax.jit(static_argnums=0)
    def found(form):
        return value_and_gradient(
            lambda both: form(Attention(*both[0], heads, lambda x: x * kept), both[1]),
            jax.tree.map(jnp.asarray, (weights, lines)),
        )

    jax.tree.map(
        assert_matches, found(Attention.of_lines), found(lambda own, x: own.of_tokens(x.tokens()))
    )
    jax.tree.map(
        assert_matches,
        found(lambda own, x: own.of_first_token(x.tokens())),
        found(lambda own, x: own.of_tokens(x.tokens(), 1)[:, 0]),
    )


def test_periodic_gradients_match_those_of_the_library_sine():
    module, hparams = Periodic(5, 3), {"sigma": 3.0, "frequencies": 5}
    x = jax.random.normal(rng.key(1), (20, 2))
    params = module.init(rng.key(0), x, hparams)["params"]

    def plain(params):
        angles = 2 * jnp.pi * x[..., None] * params["rates"]
        waves = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=2)
        return jax.nn.relu(
            jnp.einsum("rfwk,fwkm->rfm", waves, params["kernel"]) + params["bias"]
        ).sum()

    ours = jax.grad(lambda params: module.apply({"params": params}, x, hparams).sum())(params)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-3), ours, jax.grad(plain)(params)
    )


@pytest.mark.parametrize("name", ["dropout", "attention_dropout"])
def test_both_of_the_transformers_dropouts_act(name):
    first, second = (
        next(
            iter(
                train(
                    plan_for(
                        small("ft_transformer", objectives="dann") | {f"search.space.{name}": rate}
                    )
                ).values()
            )
        )
        for rate in (0, 0.5)
    )
    assert (first.record.errors["valid_in"] != second.record.errors["valid_in"]).all()


def test_a_configs_mlp_width_does_not_size_the_transformer():
    def width(**overrides):
        return find_methods(load_config("configs/weather.py", overrides)[1]).network.width

    transformer = {"model.name": "ft_transformer"}
    assert width(**{"model.name": "FT-Transformer"}) == 192
    assert (width(), width(**transformer), width(**transformer, **{"model.width": 32})) == (
        512,
        192,
        32,
    )
