"""Our penalties in a plain Flax and Optax loop, on flat batches with a domain id on each row.

    python examples/own_loop.py

The model predicts flights' air time. Each destination is a domain, so in any one batch most are
small and many are absent.
"""

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd

from wildtab_jax import penalties
from wildtab_jax.data.bundled import FLIGHTS

flights = pd.read_parquet(FLIGHTS)
domains, destinations = pd.factorize(flights["dest"])
numbers = flights.select_dtypes("number").astype(float)
numbers = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
targets, inputs = numbers.pop("air_time").to_numpy(), numbers.to_numpy()


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        features = nn.relu(nn.Dense(32)(x))
        return features, nn.Dense(1)(features)[:, 0]


def loss_of(params, x, y, ids):
    features, predictions = Network().apply(params, x)
    risks, present = penalties.domain_risks(predictions, y, ids, len(destinations), loss="mae")
    risk = risks.mean(where=present)
    spread = penalties.bottleneck(features, ids, len(destinations))
    return risk + penalties.vrex(risks, present) + 0.1 * spread, risk


optimizer = optax.adamw(3e-3)


@jax.jit
def train_step(params, state, *batch):
    gradients, risk = jax.grad(loss_of, has_aux=True)(params, *batch)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state, risk


params = Network().init(jax.random.key(0), inputs[:1])
state, random = optimizer.init(params), np.random.default_rng(0)
for step in range(501):
    rows = random.integers(len(inputs), size=256)
    params, state, risk = train_step(params, state, inputs[rows], targets[rows], domains[rows])
    if step % 100 == 0:
        print(f"step {step:3}: mean risk {risk:.3f}")
