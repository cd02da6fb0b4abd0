"""Two objectives made for regression. They use only what a user's own objective can."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from wildtab_jax.core import rng
from wildtab_jax.objectives.interface import Batch, Outputs, objective
from wildtab_jax.penalties import Scalar
from wildtab_jax.spaces import log_uniform


@objective({"anchor_gamma": log_uniform(5, 1, 100)}, min_domains=2, regression_only=True)
def anchor(outputs: Outputs, anchor_gamma: ArrayLike) -> Scalar:
    """Anchor regression (Rothenhäusler et al., 2021), with the domain as the anchor.

    The part of the residual that the anchor explains is its mean in each domain. Under MSE the
    risk already counts that part once, so this counts it `anchor_gamma` times in all.
    """
    biases = (outputs.targets - outputs.predictions).mean(axis=1)
    return outputs.risks.mean() + (anchor_gamma - 1) * jnp.square(biases).mean()


def mix_similar_rows(
    key: jax.Array, batch: Batch, mixup_alpha: ArrayLike, mixup_bandwidth: ArrayLike
) -> Batch:
    """Blends each row with another of the batch, drawn by a Gaussian kernel on their targets."""
    partner_key, share_key = jax.random.split(key)
    targets = batch.targets.reshape(-1)
    closeness = -0.5 * jnp.square((targets[:, None] - targets) / mixup_bandwidth)
    closeness = jnp.where(jnp.eye(len(targets), dtype=bool), -jnp.inf, closeness)
    # One uniform number for each row, where `categorical` would draw one for each pair.
    cumulative = jax.nn.softmax(closeness).cumsum(axis=1)
    below = (1 - jax.random.uniform(partner_key, (len(targets), 1))) * cumulative[:, -1:]
    partners = (cumulative < below).sum(axis=1)
    share = rng.beta(share_key, mixup_alpha, mixup_alpha).astype(targets.dtype)

    def mix(values: jax.Array) -> jax.Array:
        others = values.reshape(len(targets), -1)[partners].reshape(values.shape)
        return share * values + (1 - share) * others

    return batch._replace(inputs=mix(batch.inputs), targets=mix(batch.targets))


@objective(
    {"mixup_alpha": log_uniform(2, 0.2, 4), "mixup_bandwidth": log_uniform(0.2, 0.01, 2)},
    augment=mix_similar_rows,
    regression_only=True,
)
def c_mixup(outputs: Outputs, **_: ArrayLike) -> Scalar:
    """C-Mixup (Yao et al., 2022), in its variant that pairs rows within a batch."""
    return outputs.risks.mean()
