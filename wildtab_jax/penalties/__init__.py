"""The penalties of the ten objectives, as pure functions of one batch.

A batch is either `[domain, row, ...]`, or flat: `[row, ...]` with `domains`, an integer id for
each row, and a static `num_domains`. In a flat batch, domains may be unequal or absent, and a row
with a negative id is padding. Results have at least single precision.

Penalties carry no weights and no schedules: those belong to `wildtab_jax.objectives`.
"""

import math
from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jax.typing import ArrayLike, DTypeLike

from wildtab_jax.penalties.groups import Groups, gram, group
from wildtab_jax.penalties.risks import as_accurate, check_shapes, row_losses, scale_gradients

Features = Annotated[jax.Array, "domain row feature"]
PerRow = Annotated[jax.Array, "domain row"]
PerDomain = Annotated[jax.Array, "domain"]
Scalar = Annotated[jax.Array, ""]

_MMD_GAMMAS = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
_BISECTIONS = 32
_GRID_BITS = 12  # found in each round


def coral(
    features: Features, domains: ArrayLike | None = None, num_domains: int | None = None
) -> Scalar:
    """CORAL (Sun and Saenko, 2016): squared gaps between domains' means and covariances.

    Each gap is averaged over its entries, and then over the pairs of domains with two rows.
    """
    groups, rows = _feature_rows(features, domains, num_domains, least_rows=2)
    count, width = (groups.sizes >= 2).sum(), rows.shape[1]

    def mean_square_gap(moments: jax.Array) -> Scalar:
        # The mean of (a - b)^2 over pairs is twice the unbiased variance: no loop over pairs.
        deviations = jnp.square(moments - groups.average(moments, 2))
        return 2 * groups.average(deviations, 2).mean() * count / jnp.maximum(count - 1, 1)

    of_means, centred = mean_square_gap(groups.means(rows)), groups.centred(rows)
    if not groups.in_blocks and len(rows) < len(groups.sizes) * width:
        # A flat batch pays for every row in every domain's covariance. The same gaps are those
        # under the kernel (u . v)^2, which costs a product for each pair of rows.
        return of_means + _mean_gap(groups, jnp.square(gram(centred)), ddof=1) / width**2
    return of_means + mean_square_gap(groups.divide(groups.outer_sums(centred), groups.sizes - 1))


def mmd(
    features: Features, domains: ArrayLike | None = None, num_domains: int | None = None
) -> Scalar:
    """Squared maximum mean discrepancy (Li et al., 2018), averaged over pairs of domains.

    The kernel is a sum of seven Gaussians, and each row is also paired with itself.
    """
    groups, points = _feature_rows(features, domains, num_domains, least_rows=1)
    # Expanding |u - v|^2 cancels badly, so centre first and set self-distances to exactly zero.
    points -= jax.lax.stop_gradient(groups.average(groups.means(points), 1))
    norms = jnp.square(points).sum(axis=1)
    distances = norms[:, None] + norms - 2 * gram(points)
    distances = jnp.where(jnp.eye(len(points), dtype=bool), 0, jax.nn.relu(distances))
    return _mean_gap(groups, sum(jnp.exp(-gamma * distances) for gamma in _MMD_GAMMAS), ddof=0)


def bottleneck(
    features: Features, domains: ArrayLike | None = None, num_domains: int | None = None
) -> Scalar:
    """Information-bottleneck penalty (Ahuja et al., 2021): mean unbiased within-domain variance."""
    groups, rows = _feature_rows(features, domains, num_domains, least_rows=2)
    squares = groups.sums(jnp.square(groups.centred(rows)).mean(axis=1))
    return groups.average(groups.divide(squares, groups.sizes - 1), 2)


def irm(
    predictions: jax.Array,
    targets: PerRow,
    domains: ArrayLike | None = None,
    num_domains: int | None = None,
    *,
    loss: str,
) -> Scalar:
    """IRMv1 (Arjovsky et al., 2019): the squared gradient of each risk in a scale on the output.

    The square is estimated as a domain's even rows' gradient times its odd rows'. That is
    unbiased if the rows are in random order, and can be negative.

    For regression give `loss="mse"`, as the source does, even if the risk is MAE. Under MAE the
    gradient sees only the sign of each residual, which does not change smoothly. So the one way
    to lower the penalty is to shrink the predictions towards zero, and a high weight does that.
    """
    groups, *rows = _prediction_rows(predictions, targets, domains, num_domains, loss, 2)
    gradients, is_odd = scale_gradients(*rows, loss=loss), groups.positions() % 2 == 1
    even = groups.divide(groups.sums(jnp.where(is_odd, 0, gradients)), (groups.sizes + 1) // 2)
    odd = groups.divide(groups.sums(jnp.where(is_odd, gradients, 0)), groups.sizes // 2)
    return groups.average(even * odd, 2)


def dann(
    features: Features,
    discriminator: Callable[[jax.Array], jax.Array],
    domains: ArrayLike | None = None,
    grad_penalty: ArrayLike = 0.0,
) -> Scalar:
    """The loss of DANN's discriminator (Ganin et al., 2016), which the features try to raise.

    It is the cross-entropy of the domain ids, plus `grad_penalty` times the squared norm of its
    gradient in the features, averaged over rows.

    Args:
        discriminator: Maps `[row, feature]` to `[row, domain]` logits, each row by itself.
        domains: An id for each entry of the first axis of `features`. Blocks count from 0 without.
    """
    _check_scalar("grad_penalty", grad_penalty)
    features = as_accurate(features)
    ids = jnp.arange(len(features)) if domains is None and features.ndim == 3 else domains
    if features.ndim not in (2, 3) or ids is None or jnp.shape(ids) != features.shape[:1]:
        raise ValueError(
            "features must be [domain, row, feature] or [row, feature], with domains along its "
            f"first axis; got {features.shape} and {None if ids is None else jnp.shape(ids)}"
        )
    rows = features.reshape(-1, features.shape[-1])
    labels = jnp.repeat(jnp.asarray(ids), len(rows) // len(features))

    def total(rows: jax.Array) -> Scalar:
        losses = row_losses(discriminator(rows), jnp.maximum(labels, 0), loss="cross_entropy")
        return losses.sum(where=labels >= 0)

    cross_entropy, gradients = jax.value_and_grad(total)(jnp.where(labels[:, None] >= 0, rows, 0))
    total_loss = cross_entropy + grad_penalty * jnp.square(gradients).sum()
    return total_loss / jnp.maximum((labels >= 0).sum(), 1)


def domain_risks(
    predictions: jax.Array,
    targets: PerRow,
    domains: ArrayLike | None = None,
    num_domains: int | None = None,
    *,
    loss: str,
) -> tuple[PerDomain, PerDomain]:
    """Each domain's mean loss, and whether it is present. Pass both on.

    An absent domain's risk is NaN, so that it cannot be mistaken for a perfect fit.
    """
    groups, *rows = _prediction_rows(predictions, targets, domains, num_domains, loss, 1)
    risks, present = groups.means(row_losses(*rows, loss=loss)), jnp.asarray(groups.sizes > 0)
    return groups.checked(jnp.where(present, risks, jnp.nan)), present


def vrex(risks: PerDomain, present: PerDomain | None = None) -> Scalar:
    """Variance of the risks (Krueger et al., 2021), with the number of domains as divisor."""
    risks, present = _present_risks(risks, present, least=1)
    return _variance(risks, present, ddof=0)


def eqrm(risks: PerDomain, quantile: ArrayLike, present: PerDomain | None = None) -> Scalar:
    """A quantile of a Gaussian kernel density on the risks (Eastwood et al., 2022).

    As in the published code, the gradient holds the quantile's relative position between the
    least and greatest risk constant. With over two domains it is not the true derivative.
    """
    risks, present = _present_risks(risks, present, least=2)
    _check_scalar("quantile", quantile)
    count, quantile = jnp.maximum(present.sum(), 1), jnp.asarray(quantile, risks.dtype)
    deviation = jnp.sqrt(_variance(risks, present, ddof=1) + 1e-12)
    bandwidth = 1.06 * deviation * count.astype(risks.dtype) ** -0.2
    # An absent domain stands at the mean, where it is neither the least nor the greatest.
    filled = jnp.where(present, risks, risks.sum() / count)
    lowest = filled.min() + bandwidth * ndtri(quantile)
    span = filled.max() - filled.min()
    offsets, slope = jax.lax.stop_gradient(((lowest - risks) / bandwidth, span / bandwidth))

    def is_too_high(position: Scalar) -> Scalar:
        return ndtr(offsets + position * slope).sum(where=present) / count > quantile

    # Under `shard_map`, as on an accelerator, each round costs more than its points do.
    search = _grid_search if jax.sharding.get_abstract_mesh().manual_axes else _bisect
    return lowest + search(is_too_high, span.dtype) * span


def group_dro(
    risks: PerDomain, log_weights: PerDomain, eta: ArrayLike, present: PerDomain | None = None
) -> tuple[Scalar, PerDomain]:
    """GroupDRO (Sagawa et al., 2020): the risks under weights that lean towards the worst.

    Returns the loss and the updated, normalised log-weights. Start those at zero. An absent
    domain keeps its weight, and the others share out what they held together.
    """
    risks, present = _present_risks(risks, present, least=1)
    _check_scalar("eta", eta)
    if jnp.shape(log_weights) != risks.shape:
        raise ValueError(f"log_weights must be {risks.shape}, got {jnp.shape(log_weights)}")
    before = jax.nn.log_softmax(as_accurate(log_weights))
    shares = jax.nn.log_softmax(before + eta * jax.lax.stop_gradient(risks), where=present)
    after = jnp.where(present, shares + jax.nn.logsumexp(before, where=present), before)
    return jnp.sum(jnp.exp(jax.lax.stop_gradient(shares)) * risks), after


def _bisect(is_too_high: Callable[[Scalar], Scalar], dtype: DTypeLike) -> Scalar:
    """The point between 0 and 1 at which `is_too_high` turns true."""

    def halve(_: int, bracket: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        middle, move = bracket
        return jnp.where(is_too_high(middle), middle - move, middle + move), move / 2

    whole = jnp.full((), 0.5, dtype), jnp.full((), 0.25, dtype)
    return jax.lax.fori_loop(0, _BISECTIONS, halve, whole)[0]


def _grid_search(is_too_high: Callable[[Scalar], Scalar], dtype: DTypeLike) -> Scalar:
    """The point between 0 and 1 at which `is_too_high` turns true, with no loop."""
    low, spacing, count = jnp.zeros((), dtype), 1.0, 2**_GRID_BITS
    bits = min(_BISECTIONS, jnp.finfo(dtype).nmant + 1)
    for _ in range(math.ceil(bits / _GRID_BITS)):
        spacing /= count
        points = low + spacing * jnp.arange(1, count + 1, dtype=dtype)
        low += spacing * jnp.minimum((~jax.vmap(is_too_high)(points)).sum(), count - 1)
    return low


def _mean_gap(groups: Groups, kernel: ArrayLike, ddof: int) -> Scalar:
    """The mean of K_aa + K_bb - 2 K_ab over pairs, where a domain's sums divide by n - ddof."""
    enough, kernel = groups.sizes > ddof, jnp.asarray(kernel)
    shares = groups.spread(groups.divide(jnp.asarray(enough, kernel.dtype), groups.sizes - ddof))
    # Over all pairs, each K_aa counts D - 1 times and each K_ab -1 times.
    count = enough.sum()
    times = jnp.where(groups.ids[:, None] == groups.ids, count - 1, -1)
    pairs = jnp.maximum(count * (count - 1) // 2, 1)
    return jnp.sum(times * shares[:, None] * shares * kernel) / pairs


def _feature_rows(
    features: Features, domains: ArrayLike | None, num_domains: int | None, least_rows: int
) -> tuple[Groups, jax.Array]:
    features = as_accurate(features)
    groups = group(
        "features", features.shape, domains, num_domains, trailing="feature", least_rows=least_rows
    )
    return groups, groups.rows(features)


def _prediction_rows(
    predictions: jax.Array,
    targets: PerRow,
    domains: ArrayLike | None,
    num_domains: int | None,
    loss: str,
    least_rows: int,
) -> tuple[Groups, jax.Array, jax.Array]:
    predictions, targets = as_accurate(predictions), jnp.asarray(targets)
    check_shapes(predictions, targets, loss)
    groups = group("targets", targets.shape, domains, num_domains, least_rows=least_rows)
    return groups, groups.rows(predictions), groups.rows(targets)


def _present_risks(
    risks: PerDomain, present: PerDomain | None, least: int
) -> tuple[PerDomain, PerDomain]:
    """The risks, with zeros for absent domains, and the mask."""
    risks = as_accurate(risks)
    if risks.ndim != 1 or len(risks) < least:
        raise ValueError(f"risks must be [domain >= {least}], got {risks.shape}")
    present = jnp.ones(len(risks), bool) if present is None else jnp.asarray(present)
    if present.shape != risks.shape or present.dtype != bool:
        raise ValueError(
            f"present must be {risks.shape} booleans, got {present.shape} of {present.dtype}"
        )
    return jnp.where(present, risks, 0), present


def _variance(risks: PerDomain, present: PerDomain, ddof: int) -> Scalar:
    mean = risks.sum() / jnp.maximum(present.sum(), 1)
    return jnp.square(risks - mean).sum(where=present) / jnp.maximum(present.sum() - ddof, 1)


def _check_scalar(name: str, value: ArrayLike) -> None:
    if jnp.shape(value):
        raise ValueError(f"{name} must be a scalar, got {jnp.shape(value)}")
