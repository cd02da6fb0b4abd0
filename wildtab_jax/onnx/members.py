"""Each family's members in a graph. One whose `load` is plain NumPy needs no code here."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import unflatten_dict

from wildtab_jax.baselines.trees import CatBoost, XGBoost
from wildtab_jax.core.errors import UserError
from wildtab_jax.core.families import Family
from wildtab_jax.core.target import Target
from wildtab_jax.members.link import as_outputs
from wildtab_jax.members.network import NetworkMember, arrange, as_variables, network_of
from wildtab_jax.members.problem import apply_linear, viewed
from wildtab_jax.members.trees import TreesMember
from wildtab_jax.models.family import NetworkFamily
from wildtab_jax.onnx.networks import UnsupportedError, network_outputs
from wildtab_jax.onnx.tensor import Tensor, lookup
from wildtab_jax.onnx.trees import catboost_scores, xgboost_scores
from wildtab_jax.predict.members import Member


def member_predictions(member: Member, target: Target, own: Mapping[str, Any], x: Tensor) -> Tensor:
    """From encoded rows to `[row, output]` standardised values or probabilities."""
    family = member.family(own)
    member = member._replace(weights={name: lookup(each) for name, each in member.weights.items()})
    try:
        outputs = _outputs(family, member, target, x)
    except UnsupportedError as error:
        raise UserError(
            f"The model {family.own_code or family.name} uses {error}, which --onnx cannot "
            "translate. Export it without --onnx, or choose another with --method."
        ) from error
    predictions: Any = target.as_predictions(x.graph.for_each_row(outputs))  # type: ignore[arg-type]
    return predictions


@functools.singledispatch
def _outputs(family: Family, member: Member, target: Target, x: Any) -> Any:
    return family.load(member.weights, member.run.hparams, target)(x)


@_outputs.register
def _xgboost(family: XGBoost, member: Member, target: Target, x: Any) -> Any:
    return xgboost_scores(member.weights, x)


@_outputs.register
def _catboost(family: CatBoost, member: Member, target: Target, x: Any) -> Any:
    return catboost_scores(member.weights, len(target.classes), x)


@_outputs.register
def _network(family: NetworkFamily, member: Member, target: Target, x: Any) -> Any:
    weights, hparams = _plain(member.weights), member.run.hparams
    model = family.build(target.outputs, hparams).at_true_shape(weights)
    traced = {name: np.asarray(hparams[name]) for name in family.space}
    return network_outputs(model, unflatten_dict(weights, sep="/"), traced, x)


@_outputs.register
def _trees_member(family: TreesMember, member: Member, target: Target, x: Any) -> Any:
    weights = member.weights
    features: Any = viewed(weights, x)
    outputs = apply_linear(weights["kernel"], features) + xgboost_scores(weights, features)
    return as_outputs(weights, target, outputs)


@_outputs.register
def _network_member(family: NetworkMember, member: Member, target: Target, x: Any) -> Any:
    weights = member.weights
    features = viewed(weights, x)
    # `arrange` only moves columns about, so a row of their numbers shows where each goes.
    numbers = np.arange(1, features.shape[1] + 1)[None]
    order = arrange(weights, numbers, np.zeros(1, int))[0, :-1].astype(int)
    slots = weights["slots"][x[:, weights["source"]].sum(axis=1).astype(int)]
    padded = np.concatenate([np.zeros((1, 1)), features], axis=1, dtype=np.float32)
    rows: Any = np.concatenate([padded[:, order], slots[:, None]], axis=1, dtype=np.float32)
    plain = _plain(weights)
    outputs: Any = network_outputs(network_of(plain), as_variables(plain), {}, rows)
    return as_outputs(weights, target, outputs)


def _plain(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.asarray(each) for name, each in weights.items()}
