"""A small network with a linear path, periodic embeddings and an embedding of the source."""

import functools
import math
from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict

from wildtab_jax.core import xla
from wildtab_jax.core.records import Arrays, Run
from wildtab_jax.layers import Linear, affine, dropout
from wildtab_jax.members.family import MemberFamily, Size
from wildtab_jax.members.link import best_constant
from wildtab_jax.members.problem import Problem
from wildtab_jax.models.embeddings import sine
from wildtab_jax.models.forward import blocks, predict_block
from wildtab_jax.models.interface import Hparams, Network

BATCH_ROWS = 256
_WIDTH, _FREQUENCIES, _EMBEDDING = 64, 4, 16
_MOST_MEASURES, _MOST_SOURCES = 16, 1024
_LEAST_STEPS = 100


class Member(Network):
    """Its input is `[features, measurements, source]`, as `arrange` lays them out.

    In training it hides the source from some rows, and so learns to predict for a new one.
    """

    measures: int
    sources: int

    @nn.compact
    def __call__(
        self, x: jax.Array, hparams: Hparams, *, train: bool
    ) -> tuple[jax.Array, jax.Array]:
        last = x.shape[1] - 1
        features, measures, source = jnp.split(x, [last - self.measures, last], axis=1)
        # Which features the layers and the linear path take, and which tell of the source.
        deep, straight, telling = self.get_variable("constants", "masks")
        if train:
            hiding_key, dropout_key = jax.random.split(self.make_rng("dropout"))
            hidden = jax.random.uniform(hiding_key, source.shape) < hparams["hiding"]
            source = jnp.where(hidden, 0, source)
            features = jnp.where(hidden, features * (1 - telling), features)
        rates, phases, table, scales = (
            self.get_variable("params", name) for name in ("rates", "phases", "sources", "scales")
        )
        own = table[source[:, 0].astype(int)]
        # Only the linear path goes on beyond the range of the training rows.
        held, measures = (
            jnp.clip(each, *self.get_variable("constants", name))
            for name, each in (("range", features), ("measures_range", measures))
        )
        # The waves lie between two products, since XLA does not vectorise a loop that also copies.
        spread = (np.eye(self.measures, dtype=np.float32)[:, None] * rates).reshape(-1, rates.size)
        waves = sine(measures @ spread + phases.ravel(), 0.0)
        plain = jnp.concatenate([held * scales * deep, own[:, :_EMBEDDING]], axis=1)
        kernel, bias = Linear(self.width, name="first").weights((plain.shape[1] + rates.size,))
        of_plain, of_waves = jnp.split(kernel, [plain.shape[1]])
        on = jnp.broadcast_to(self.get_variable("constants", "on"), rates.shape).reshape(-1, 1)
        hidden = nn.silu(affine(plain, of_plain, bias) + xla.matmul(waves, of_waves * on))
        hidden = nn.silu(Linear(self.width, name="second")(hidden))
        if train:
            hidden = dropout(hidden, hparams["dropout"], dropout_key)
        both = jnp.concatenate([hidden, features * straight], axis=1)
        outputs = Linear(self.outputs, name="head")(both) + own[:, _EMBEDDING:]
        return hidden, outputs + self.get_variable("constants", "start")


class NetworkMember(MemberFamily):
    start_cost = 3.0

    def cost(self, hparams: Mapping[str, float], size: Size, effort: float) -> float:
        inputs = _padded(size.features) + _EMBEDDING + _FREQUENCIES * _MOST_MEASURES
        products = _WIDTH * (inputs + _WIDTH) + (inputs + _WIDTH) * size.outputs
        return _steps(hparams, size.rows, effort) * (1.5e-4 + 2.2e-8 * products)

    def fit(self, problem: Problem, run: Run, effort: float, go_on: Callable[[], None]) -> Arrays:
        from wildtab_jax.members.training import train  # predicting does without the trainer

        # Sources beyond the commonest have only their history.
        counts = np.bincount(problem.sources, minlength=1 + _source_levels(problem))
        common = 1 + np.argsort(-counts[1:], kind="stable")[: _MOST_SOURCES - 1]
        slots = np.zeros(len(counts), np.int32)
        slots[common] = np.arange(1, len(common) + 1)
        layout = {
            "measures": _measures(problem),
            "slots": slots,
            "source": np.array([problem.layout.source] if len(common) else [], int),
        }
        rows = problem.once("rows", lambda: arrange(layout, problem.features, problem.sources))
        weights = _initial_weights(problem, run, len(layout["measures"]), len(common) + 1)
        ends = problem.once("ends", lambda: _ends(rows))
        weights["constants/range"] = ends[:, : -1 - _MOST_MEASURES]
        weights["constants/measures_range"] = ends[:, -1 - _MOST_MEASURES : -1]
        steps = _steps(run.hparams, len(rows), effort)
        trained = train(network_of(weights), weights, problem, rows, run, steps, go_on)
        if run.hparams["hiding"] == 1:
            layout["slots"] = np.zeros_like(slots)
        return weights | trained | layout

    def outputs(self, weights: Arrays) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        variables = jax.device_put(as_variables(weights))
        forward = functools.partial(predict_block, network_of(weights), variables, {})

        def outputs(features: np.ndarray, inputs: np.ndarray) -> np.ndarray:
            sources = inputs[:, weights["source"]].sum(axis=1).astype(int)
            return np.concatenate(list(map(forward, blocks(arrange(weights, features, sources)))))

        return outputs


def arrange(layout: Arrays, features: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """A `Member`'s input. Widths are padded, so that most tables share a few compiled programs."""
    width, measures = _padded(features.shape[1]), layout["measures"]
    rows = np.zeros((len(features), width + _MOST_MEASURES + 1), np.float32)
    rows[:, : features.shape[1]] = features
    rows[:, width : width + len(measures)] = features[:, measures]
    rows[:, -1] = layout["slots"][sources]
    return rows


def network_of(weights: Arrays) -> Member:
    sources, width = weights["params/sources"].shape
    return Member(_WIDTH, width - _EMBEDDING, _MOST_MEASURES, sources)


def as_variables(weights: Arrays) -> dict:
    kept = {name: weights[name] for name in weights if name.startswith(("params/", "constants/"))}
    return unflatten_dict(kept, sep="/")


def _initial_weights(problem: Problem, run: Run, measures: int, sources: int) -> Arrays:
    """Drawn on the host, so that nothing is compiled for them."""
    hparams, random = run.hparams, np.random.RandomState([run.id.seed, run.id.draw])
    knows_source, count = hparams["hiding"] < 1, problem.features.shape[1]
    masks = [
        problem.mask(hparams["time"], 0, knows_source),
        problem.mask(0, hparams["trend"], knows_source) * hparams["linear"],
        problem.mask(0, 0, 1) - problem.mask(0, 0, 0),
    ]
    width, waves = _padded(count), (_FREQUENCIES, _MOST_MEASURES)
    on = (np.arange(_MOST_MEASURES) < measures) * (hparams["sigma"] > 0)
    on[0] &= bool(hparams["time"] or not len(problem.view["time"]))

    def layer(name: str, inputs: int, outputs: int, fan_in: int) -> Arrays:
        drawn = random.uniform(-1, 1, (inputs + 1, outputs)) / math.sqrt(fan_in)
        return {f"params/{name}/kernel": drawn[1:], f"params/{name}/bias": drawn[0]}

    weights = {
        "params/rates": hparams["sigma"] * random.standard_normal(waves),
        "params/phases": random.random_sample(waves),
        "params/sources": np.zeros((max(64, _padded(sources, 4)), _EMBEDDING + problem.outputs)),
        "params/scales": np.ones(width),
        **layer(
            "first", width + _EMBEDDING + math.prod(waves), _WIDTH, count + _FREQUENCIES * on.sum()
        ),
        **layer("second", _WIDTH, _WIDTH, _WIDTH),
        **layer("head", _WIDTH + width, problem.outputs, _WIDTH),
        "constants/masks": np.pad(masks, [(0, 0), (0, width - count)]),
        "constants/on": on,
        "constants/start": best_constant(problem.loss, problem.targets, problem.outputs),
    }
    weights["params/head/kernel"][_WIDTH:] = 0
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _ends(rows: np.ndarray) -> np.ndarray:
    """`[2, feature]`: the training range, widened by about a standard deviation."""
    return np.array([rows.min(axis=0) - 1, rows.max(axis=0) + 1]).round()


def _measures(problem: Problem) -> np.ndarray:
    """The features that get periodic embeddings: the held time, and then the most telling."""
    time = [len(problem.view["keep"])] if len(problem.view["time"]) else []
    return np.array([*time, *problem.measures], int)[:_MOST_MEASURES]


def _source_levels(problem: Problem) -> int:
    source = problem.layout.source
    return 0 if source is None else problem.layout.labels[source]


def _padded(size: int, base: float = 2**0.5) -> int:
    """At least 32, and a multiple of 16 near the next power of `base`."""
    return 16 * math.ceil(base ** math.ceil(math.log(max(size, 32), base) - 1e-9) / 16 - 1e-9)


def _steps(hparams: Mapping[str, float], rows: int, effort: float) -> int:
    """A small table needs fewer, whatever can be afforded."""
    enough = hparams["epochs"] * rows / BATCH_ROWS
    return max(_LEAST_STEPS, round(min(hparams["steps"] * effort, enough)))
