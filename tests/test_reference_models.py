"""The models and the search curves, against other implementations' numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import as_layer, as_params, assert_matches, reference
from wildtab_jax import config
from wildtab_jax.analysis.statistics import expected_performance
from wildtab_jax.core import rng
from wildtab_jax.core.records import Run, RunId
from wildtab_jax.models import build_model
from wildtab_jax.models.bins import BinFitter
from wildtab_jax.models.embeddings import Periodic, PiecewiseLinear, bin_constants
from wildtab_jax.models.mlp import MLP
from wildtab_jax.models.transformer import FTTransformer

pytestmark = pytest.mark.reference

MODELS, CURVES = reference("models"), reference("evp")


def check_forward(check, model, variables, case, hparams=None):
    variables = jax.tree.map(lambda leaf: jnp.array(leaf, float), variables)
    features, outputs = jax.jit(model.apply, static_argnames="train")(
        variables, jnp.array(case["x"]), hparams, train=False
    )
    check(features, case["expected"]["z"])
    check(outputs, case["expected"]["output"])


def check_embedded(check, embedding, own, case, hparams=None):
    params = as_params(case["layers"])
    width, outputs = params["head"]["kernel"].shape
    check(
        jax.jit(embedding.apply)(own, jnp.array(case["x"]), hparams), case["expected"]["embedding"]
    )
    params["hidden_0"]["kernel"] = params["hidden_0"]["kernel"].reshape(-1, embedding.size, width)
    variables = {collection: {"embedding": arrays} for collection, arrays in own.items()}
    variables["params"] |= params
    check_forward(check, MLP(width, outputs, len(params) - 1, embedding), variables, case, hparams)


@pytest.mark.parametrize("case", MODELS["mlp"])
def test_mlp(check, case):
    params = as_params(case["layers"])
    check_forward(
        check, MLP(*params["head"]["kernel"].shape, len(params) - 1), {"params": params}, case
    )


@pytest.mark.parametrize("case", MODELS["plr"])
def test_mlp_plr(check, case):
    params = as_layer(case) | {"rates": jnp.array(case["frequencies"])}
    inputs, frequencies = params["rates"].shape
    params["kernel"] = params["kernel"].reshape(inputs, 2, frequencies, -1)
    embedding = Periodic(frequencies, params["bias"].shape[1])
    check_embedded(
        check, embedding, {"params": params}, case, {"frequencies": frequencies, "sigma": 1}
    )


@pytest.mark.parametrize("case", MODELS["tree_ple"])
def test_mlp_t_lr(check, case):
    inputs, targets = np.array(case["x_train"], np.float32), np.array(case["y_train"])
    fitter = BinFitter(inputs, targets, classifying=case["task"] == "classification")
    edges = fitter.edges(case["max_leaves"], case["min_leaf"], case["min_gain"])
    for got, expected in zip(edges, case["expected"]["edges"], strict=True):
        check(got, expected)
    own = {"params": as_layer(case), "constants": bin_constants(edges)}
    check_embedded(check, PiecewiseLinear(*own["params"]["kernel"].shape[1:]), own, case)


@pytest.mark.parametrize("case", MODELS["ft_transformer"])
def test_ft_transformer(check, case):
    def convert(part):
        return (
            as_layer(part) if "W" in part else {name: np.array(each) for name, each in part.items()}
        )

    params = {"token_kernel": np.array(case["token_W"]), "token_bias": np.array(case["token_b"])}
    params |= {"cls": np.array(case["cls"]), "head": convert(case["head"])}
    params["final_norm"] = convert(case["final_norm"])
    for index, block in enumerate(case["blocks"]):
        params[f"block_{index}"] = {name: convert(part) for name, part in block.items() if part}
    model = FTTransformer(*params["head"]["kernel"].shape, len(case["blocks"]), case["heads"])
    check_forward(check, model, {"params": params}, case)


@pytest.mark.parametrize("case", MODELS["ft_transformer_parameter_counts"])
def test_ft_transformer_default_sizes(case):
    model = build_model(
        config.Model("ft_transformer", blocks=case["blocks"]),
        case["outputs"],
        Run(RunId("ft_transformer", "erm", 0, 0), {}),
    )
    shapes = jax.eval_shape(
        lambda: model.init(rng.key(0), jnp.ones((1, case["features"])), {}, train=False)
    )
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == case["expected"]


@pytest.mark.parametrize("kind", ["with_replacement", "without_replacement"])
@pytest.mark.parametrize("case", CURVES["curves"] + CURVES["selected_by_validation"])
def test_expected_performance(case, kind):
    values = np.array(case.get("values") or case["test"])
    scores = np.array(case.get("validation", values)) * (1 if case["lower_is_better"] else -1)
    mean, spread = expected_performance(
        scores, values, len(values), replacement=kind == "with_replacement"
    )
    assert_matches(mean, case["expected"][kind]["mean"], 1e-7)
    assert_matches(spread, case["expected"][kind]["std"], 1e-7)
