"""The penalties of the ten objectives, as pure functions of one run's batch.

They carry no weights and no schedules: those belong to `wildtab_jax.objectives`.
"""

from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jax.typing import ArrayLike

from wildtab_jax.risks import row_losses, scale_gradients

Features = Annotated[jax.Array, "domain row feature"]
PerRow = Annotated[jax.Array, "domain row"]
PerDomain = Annotated[jax.Array, "domain"]
Scalar = Annotated[jax.Array, ""]

_MMD_GAMMAS = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
_EQRM_BISECTIONS = 32


def coral(features: Features) -> Scalar:
    """CORAL (Sun and Saenko, 2016): squared gaps between domains' means and covariances.

    Each gap is averaged over its entries, and then over the pairs of domains.
    """
    _check_features(features, min_rows=2)
    domains, rows, _ = features.shape
    means = features.mean(axis=1)
    centred = features - means[:, None]
    covariances = jnp.einsum("dri,drj->dij", centred, centred, precision="highest") / (rows - 1)

    def mean_square_gap(moments: jax.Array) -> Scalar:
        # The mean of (a - b)^2 over pairs is twice the unbiased variance: no loop over pairs.
        return 2 * moments.var(axis=0, ddof=min(1, domains - 1)).mean()

    return mean_square_gap(means) + mean_square_gap(covariances)


def mmd(features: Features) -> Scalar:
    """Squared maximum mean discrepancy (Li et al., 2018), averaged over pairs of domains.

    The kernel is a sum of seven Gaussians, and each row is also paired with itself.
    """
    _check_features(features, min_rows=1)
    domains, rows, width = features.shape
    # Expanding |u - v|^2 cancels badly, so centre first and set self-distances to exactly zero.
    points = features.reshape(domains * rows, width)
    points -= jax.lax.stop_gradient(points.mean(axis=0))
    norms = jnp.square(points).sum(axis=1)
    distances = norms[:, None] + norms - 2 * jnp.matmul(points, points.T, precision="highest")
    distances = jnp.where(jnp.eye(domains * rows, dtype=bool), 0, jax.nn.relu(distances))
    kernel = sum(jnp.exp(-gamma * distances) for gamma in _MMD_GAMMAS)

    # Over all pairs of K_aa + K_bb - 2 K_ab, each K_aa counts D - 1 times and each K_ab -1 times.
    domain = jnp.arange(domains * rows) // rows
    counts = jnp.where(domain[:, None] == domain, domains - 1, -1)
    pairs = max(1, domains * (domains - 1) // 2)
    return jnp.sum(counts * kernel) / (pairs * rows**2)


def bottleneck(features: Features) -> Scalar:
    """Information-bottleneck penalty (Ahuja et al., 2021): mean unbiased within-domain variance."""
    _check_features(features, min_rows=2)
    return features.var(axis=1, ddof=1).mean()


def irm(predictions: jax.Array, targets: PerRow, *, loss: str) -> Scalar:
    """IRMv1 (Arjovsky et al., 2019): the squared gradient of each risk in a scale on the output.

    The square is estimated as the even rows' gradient times the odd rows'. That is unbiased if
    the rows are in random order, and can be negative.
    """
    if targets.ndim != 2 or targets.shape[1] < 2:
        raise ValueError(f"targets must be [domain, row >= 2], got {targets.shape}")
    gradients = scale_gradients(predictions, targets, loss=loss)
    return jnp.mean(gradients[:, 0::2].mean(axis=1) * gradients[:, 1::2].mean(axis=1))


def vrex(risks: PerDomain) -> Scalar:
    """Variance of the risks (Krueger et al., 2021), with the number of domains as divisor."""
    _check_risks(risks, min_domains=1)
    return risks.var()


def eqrm(risks: PerDomain, quantile: ArrayLike) -> Scalar:
    """A quantile of a Gaussian kernel density on the risks (Eastwood et al., 2022).

    As in the published code, the gradient holds the quantile's relative position between the
    least and greatest risk constant. With over two domains it is not the true derivative.
    """
    _check_risks(risks, min_domains=2)
    bandwidth = 1.06 * jnp.sqrt(risks.var(ddof=1) + 1e-12) * len(risks) ** -0.2
    lowest = risks.min() + bandwidth * ndtri(quantile)
    span = risks.max() - risks.min()
    offsets, slope = jax.lax.stop_gradient(((lowest - risks) / bandwidth, span / bandwidth))

    def halve(_: int, bracket: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        middle, move = bracket
        too_high = ndtr(offsets + middle * slope).mean() > quantile
        return jnp.where(too_high, middle - move, middle + move), move / 2

    whole = jnp.full_like(span, 0.5), jnp.full_like(span, 0.25)
    position, _ = jax.lax.fori_loop(0, _EQRM_BISECTIONS, halve, whole)
    return lowest + position * span


def group_dro(risks: PerDomain, log_weights: PerDomain, eta: ArrayLike) -> tuple[Scalar, PerDomain]:
    """GroupDRO (Sagawa et al., 2020): the risks under weights that lean towards the worst.

    Returns the loss and the updated, normalised log-weights. Start those at zero.
    """
    _check_risks(risks, min_domains=1)
    if log_weights.shape != risks.shape:
        raise ValueError(f"log_weights must be {risks.shape} like risks, got {log_weights.shape}")
    log_weights = jax.nn.log_softmax(log_weights + eta * jax.lax.stop_gradient(risks))
    return jnp.sum(jnp.exp(log_weights) * risks), log_weights


def dann(
    features: Features,
    discriminator: Callable[[Features], jax.Array],
    domains: PerDomain,
    grad_penalty: ArrayLike,
) -> Scalar:
    """The loss of DANN's discriminator (Ganin et al., 2016), which the features try to raise.

    `discriminator` maps each row to logits over all domain ids, and `domains` holds the ids of
    this batch's. The loss is their cross-entropy, plus `grad_penalty` times the mean squared
    norm of its gradient in each row.
    """
    _check_features(features, min_rows=1)
    if domains.shape != features.shape[:1]:
        raise ValueError(f"domains must be {features.shape[:1]}, got {domains.shape}")
    labels = jnp.broadcast_to(domains[:, None], features.shape[:2])

    def total(features: Features) -> Scalar:
        return row_losses(discriminator(features), labels, loss="cross_entropy").sum()

    cross_entropy, gradients = jax.value_and_grad(total)(features)
    return (cross_entropy + grad_penalty * jnp.square(gradients).sum()) / labels.size


def _check_features(features: Features, min_rows: int) -> None:
    if features.ndim != 3 or features.shape[1] < min_rows:
        raise ValueError(
            f"features must be [domain, row >= {min_rows}, feature], got {features.shape}"
        )


def _check_risks(risks: PerDomain, min_domains: int) -> None:
    if risks.ndim != 1 or len(risks) < min_domains:
        raise ValueError(f"risks must be [domain >= {min_domains}], got {risks.shape}")
