"""Row losses. Their mean over a domain is that domain's risk."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def as_accurate(values: ArrayLike) -> jax.Array:
    """In at least single precision. Half would lose most of a difference of means."""
    return jnp.asarray(values, jnp.promote_types(jnp.asarray(values).dtype, jnp.float32))


def check_shapes(predictions: jax.Array, targets: jax.Array, loss: str) -> None:
    """Rejects an unknown loss, and shapes that would otherwise broadcast."""
    if loss not in ("mae", "mse", "cross_entropy"):
        raise ValueError(f"loss must be 'mae', 'mse' or 'cross_entropy', got {loss!r}")
    class_axes = int(loss == "cross_entropy")
    if predictions.shape[: predictions.ndim - class_axes] != targets.shape:
        raise ValueError(
            f"predictions must have the shape of targets{' plus a class axis' * class_axes}, "
            f"got {predictions.shape} and {targets.shape}"
        )


def row_losses(predictions: jax.Array, targets: jax.Array, *, loss: str) -> jax.Array:
    """One loss per target. For `cross_entropy`, predictions are logits and targets are indices.

    A target that is no class gives NaN, and not a perfect fit.
    """
    check_shapes(predictions, targets, loss)
    predictions = as_accurate(predictions)
    if loss == "cross_entropy":
        # A mask differentiates to a select, where indexing would need a slow scatter.
        is_target = targets[..., None] == jnp.arange(predictions.shape[-1])
        losses = -jnp.where(is_target, jax.nn.log_softmax(predictions), 0).sum(axis=-1)
        return losses * jnp.where(is_target.any(axis=-1), 1, jnp.nan)
    residuals = predictions - targets
    # Unlike jnp.abs, this has zero gradient at an exact fit.
    return residuals * (jnp.sign(residuals) if loss == "mae" else residuals)


def scale_gradients(predictions: jax.Array, targets: jax.Array, *, loss: str) -> jax.Array:
    """Each row's derivative of `loss(w * predictions, targets)` in `w`, at `w = 1`."""
    return jax.jvp(
        lambda scaled: row_losses(scaled, targets, loss=loss), (predictions,), (predictions,)
    )[1]
