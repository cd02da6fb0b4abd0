"""The keys, masks, batches and initial weights, which no reference covers."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from wildtab_jax.core import rng
from wildtab_jax.layers import Linear, relu_dropout
from wildtab_jax.models.mlp import MLP
from wildtab_jax.trainer.sampling import TrainTable, sample_batch
from wildtab_jax.trainer.step import run_keys


def step_keys(count, draw=0, seed=0):
    return jax.vmap(jax.random.fold_in, (None, 0))(run_keys(draw, seed).dropout, jnp.arange(count))


def masks(keys, rate=0.5):
    return np.asarray(jax.vmap(lambda key: relu_dropout(jnp.ones((128, 64)), rate, key))(keys)) > 0


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / a.size**0.5


@pytest.mark.parametrize("rate", [0, 0.01, 0.25, 0.5, 0.99])
def test_dropout_drops_at_its_rate(rate):
    kept = masks(step_keys(200), rate)
    assert abs(kept.mean() - (1 - rate)) <= 4 * (rate * (1 - rate) / kept.size) ** 0.5


def test_masks_are_independent_between_units_rows_steps_and_runs():
    kept = masks(step_keys(200))
    for axis, lag in itertools.product(range(3), (1, 2, 16, 32)):
        assert_uncorrelated(kept, np.roll(kept, lag, axis))
    assert_uncorrelated(kept, masks(step_keys(200, draw=1)))
    assert_uncorrelated(kept, masks(step_keys(200, seed=1)))
    # The counts by step, and by unit, vary as much as those of fair coins: no less, no more.
    for counts, trials in ((kept.sum(axis=(1, 2)), 128 * 64), (kept.sum(axis=0).ravel(), 200)):
        assert counts.var() / (trials / 4) == pytest.approx(1, abs=4 * (2 / len(counts)) ** 0.5)


def test_each_layer_has_its_own_mask():
    identity = {"kernel": jnp.eye(64), "bias": jnp.zeros(64)}
    params = dict.fromkeys(["hidden_0", "hidden_1", "hidden_2", "head"], identity)
    features, _ = MLP(64, 64, 3).apply(
        {"params": params}, jnp.ones((2000, 64)), {"dropout": 0.5}, train=True, rngs=rng.key(0)
    )
    assert (features > 0).mean() == pytest.approx(1 / 8, abs=0.005)


def test_dropout_rescales_survivors_and_their_gradients():
    x = jnp.tile(jnp.array([-1.0, 0.0, 3.0]), 100)
    y, gradient = jax.vjp(lambda x: relu_dropout(x, 0.25, rng.key(0)), x)
    assert set(np.round(y.tolist(), 5)) == {0, 4}
    np.testing.assert_allclose(gradient(jnp.ones_like(x))[0], y / 3, rtol=1e-6)


def test_no_two_runs_or_purposes_share_a_key():
    draws, seeds = np.divmod(np.arange(40_000), 200)
    words = np.concatenate([jax.random.key_data(keys) for keys in jax.vmap(run_keys)(draws, seeds)])
    assert len(np.unique(words, axis=0)) == len(words)


def test_weights_and_biases_start_uniform_within_the_fan_in_bound():
    params = Linear(2000).init(rng.key(0), jnp.ones((1, 25)))["params"]
    for values in params.values():
        assert stats.kstest(np.ravel(values), stats.uniform(-0.2, 0.4).cdf).pvalue > 0.001


def sample(sizes, batch_size, steps):
    """The drawn row numbers `[step, domain, row]` and domain ids `[step, domain]`."""
    sizes = np.array(sizes, np.uint32)
    rows = jnp.arange(sizes.sum())
    starts = np.cumsum(sizes, dtype=np.uint32) - sizes
    table = TrainTable(rows[:, None], rows, jnp.array(starts), jnp.array(sizes))
    batches = jax.jit(jax.vmap(lambda key: sample_batch(key, table, batch_size)))(step_keys(steps))
    np.testing.assert_array_equal(batches.inputs[..., 0], batches.targets)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    assert (owners[batches.targets] == batches.domains[..., None]).all()
    return np.asarray(batches.targets), np.asarray(batches.domains)


def test_few_domains_share_every_batch_equally_and_rows_are_uniform():
    rows, domains = sample([5, 50, 500], batch_size=128, steps=500)
    assert rows.shape == (500, 3, 42)
    assert (domains == [0, 1, 2]).all()
    assert stats.chisquare(np.bincount(rows[:, 2].ravel())[55:]).pvalue > 0.001


def test_many_domains_are_drawn_four_at_a_time_in_proportion_to_size():
    sizes = np.array([10, 20, 30, 40, 100, 200])
    _, domains = sample(sizes, batch_size=8, steps=20_000)
    assert (np.diff(np.sort(domains), axis=1) > 0).all()
    expected = np.zeros(len(sizes))
    for order in map(list, itertools.permutations(range(len(sizes)), 4)):
        remaining = sizes.sum() - np.cumsum(sizes[order]) + sizes[order]
        expected[order] += np.prod(sizes[order] / remaining)
    np.testing.assert_allclose(np.bincount(domains.ravel()) / 20_000, expected, atol=0.012)


@pytest.mark.parametrize(("a", "b"), [(0.2, 0.2), (1, 1), (4, 4), (0.5, 3)])
def test_beta_draws_follow_the_beta_distribution(a, b):
    draws = jax.vmap(lambda key: rng.beta(key, a, b))(jax.random.split(rng.key(0), 100_000))
    points = np.linspace(0.01, 0.99, 50)
    found = (np.asarray(draws)[:, None] <= points).mean(axis=0)
    # Kolmogorov's bound at the 1% level.
    np.testing.assert_allclose(found, stats.beta.cdf(points, a, b), atol=1.63 / len(draws) ** 0.5)
