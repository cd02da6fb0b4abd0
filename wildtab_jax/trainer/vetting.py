"""Checks on a user's own objective or model, and a digest of what it computes.

The digest is of the traced computation. So it follows helpers, constants and other files, and
ignores comments and the names of variables.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wildtab_jax.core import rng
from wildtab_jax.core.errors import UserError, in_users_code
from wildtab_jax.models.interface import Network
from wildtab_jax.objectives.interface import Batch, Definition, Outputs, Update
from wildtab_jax.penalties import domain_risks

# A hinge or an anneal must be active in at least one of these probes.
_SCALES, _STEPS = (1.0, 0.01, 100.0, 1.0, 0.01, 100.0), (0, 100, 1000, 10**4, 10**5, 10**8)
_STEPS_IN_A_ROW = 3  # for state to take effect


def vet_objective(
    definition: Definition,
    draws: Sequence[Mapping[str, float]],
    features: tuple[int, int, int],
    inputs: int,
    domains: int,
    classes: int,
    loss: str,
) -> str:
    """Returns its digest, if it can be traced and would train differently from ERM.

    Args:
        draws: Some settings of its hyperparameters.
        features: The `[domain, row, feature]` shape that it will be given.
    """
    random = np.random.default_rng(0)
    shape = (len(_SCALES), *features[:2])
    scales = np.reshape(_SCALES, (-1, 1, 1))
    logits = scales[..., None] * random.normal(size=(*shape, classes or 1))
    probes = (
        {name: np.resize([each[name] for each in draws], len(_SCALES)) for name in draws[0]},
        np.array(_STEPS),
        scales[..., None] * np.maximum(random.normal(size=(*shape, features[2])), 0),
        logits if classes else logits[..., 0],
        random.integers(classes, size=shape) if classes else scales * random.normal(size=shape),
    )
    probe = jax.vmap(functools.partial(_probe, definition, inputs, domains, loss))
    with _users_code(f"The objective {definition.name}"):
        digest = _digest(probe, *probes)
        gradients, from_erm, moves_otherwise, _ = jax.device_get(jax.jit(probe)(*probes))
    if not np.isfinite(gradients).any():
        raise UserError(
            f"The objective {definition.name} has a gradient that is not finite. "
            "Look for a root, norm or logarithm at zero, and add a small constant there."
        )
    if (gradients == 0).all() or not (moves_otherwise | ~(from_erm <= 1e-6 * gradients)).any():
        what = "no gradient" if (gradients == 0).all() else "a penalty with no gradient"
        raise UserError(
            f"The objective {definition.name} has {what}, so it would change nothing.\n"
            "Compute it from outputs.features, outputs.predictions or outputs.risks, "
            "without stop_gradient, rounding or comparisons."
        )
    return digest


def _probe(
    definition: Definition,
    inputs: int,
    domains: int,
    loss: str,
    hparams: Mapping[str, jax.Array],
    step: jax.Array,
    features: jax.Array,
    predictions: jax.Array,
    targets: jax.Array,
) -> tuple:
    """The gradient's size and distance from ERM's, whether else differs, and all for the digest."""
    objective, ids, key = definition.bind(hparams), jnp.arange(len(features)), rng.key(0)
    adversary = objective.adversary and objective.adversary.init(key, features.shape[2], domains)

    start = objective.init(domains)
    if any(
        jnp.issubdtype(jnp.asarray(each).dtype, jax.dtypes.prng_key)
        for each in jax.tree.leaves(start)
    ):
        raise ValueError("its state cannot hold a random key. Fold outputs.step into one instead")

    def risks_of(predictions: jax.Array) -> jax.Array:
        return domain_risks(predictions, targets, loss=loss)[0]

    def loss_of(features: jax.Array, predictions: jax.Array, adversary: Any, state: Any) -> tuple:
        risks = risks_of(predictions)
        outputs = Outputs(features, predictions, targets, risks, ids, step, loss, adversary)
        value, state = objective.loss(state, outputs)
        if jnp.shape(value):
            raise ValueError(f"the loss must be a scalar, got shape {jnp.shape(value)}")
        return jnp.asarray(value, float), state

    def once(state: Any, _: None) -> tuple:
        return jax.grad(loss_of, (0, 1, 2), has_aux=True)(features, predictions, adversary, state)[
            ::-1
        ]

    gradients: tuple[jax.Array, jax.Array, Any]
    _, gradients = jax.lax.scan(once, start, length=_STEPS_IN_A_ROW)
    in_features, in_predictions, in_adversary = gradients
    erm = jax.grad(lambda predictions: risks_of(predictions).mean())(predictions)
    size = jnp.abs(in_features).sum() + jnp.abs(in_predictions).sum()
    from_erm = jnp.abs(in_features).sum() + jnp.abs(in_predictions - erm).sum()

    plain = Update(hparams["lr"], hparams["weight_decay"])
    update = objective.schedule(step, plain)
    changed = jnp.array(
        [a != b for a, b in zip(update._replace(restart=False), plain, strict=True)]
    )
    batch = Batch(features[..., np.arange(inputs) % features.shape[2]], targets, ids)
    rest = (
        update,
        in_adversary,
        objective.augment and objective.augment(key, batch),
        objective.adversary and objective.adversary.schedule(step, plain),
    )
    return size, from_erm, changed.any() | bool(objective.augment), rest


def vet_model(name: str, model: Network, hparams: Mapping[str, float], inputs: int) -> str:
    """Returns the model's digest, if it can be traced."""

    def probe(key: jax.Array, x: jax.Array, hparams: Mapping[str, jax.Array]) -> list:
        variables, found = model.init(key, x, hparams, train=False), []
        if others := variables.keys() - {"params"}:
            raise ValueError(f"only params are trained and stored, but it has {min(others)}")
        for train, rngs in ((False, None), (True, {"dropout": key})):
            apply = functools.partial(model.apply, x=x, hparams=hparams, train=train, rngs=rngs)
            outputs, pull_back = jax.vjp(apply, variables)
            found += [outputs, pull_back(outputs)]
        return found

    with _users_code(f"The model {name}"):
        return _digest(probe, rng.key(0), np.zeros((7, inputs), np.float32), dict(hparams))


def _digest(function: Callable, *arguments: Any) -> str:
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",))
    return hashlib.sha256(lowered.as_text().encode()).hexdigest()[:12]


@contextlib.contextmanager
def _users_code(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever the user's own code raised
        traced = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        hint = (
            "\nArrays and hyperparameters are traced: use jax.numpy, and jnp.where in place of if."
        )
        raise UserError(f"{subject} fails{in_users_code(error)}{hint if traced else ''}") from error
