import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildtab_jax import penalties
from wildtab_jax.objectives import robust
from wildtab_jax.objectives.interface import Outputs
from wildtab_jax.penalties.risks import row_losses

FEATURE_PENALTIES = [penalties.coral, penalties.mmd, penalties.bottleneck]
RISK_PENALTIES = [penalties.vrex, lambda risks: penalties.eqrm(risks, 0.9)]


def random_features(seed):
    return np.random.default_rng(seed).normal(size=(3, 6, 4)).astype(np.float32)


def test_values_worked_by_hand():
    features = jnp.array([[[0.0], [2.0]], [[1.0], [5.0]]])  # means 1 and 3, variances 2 and 8
    assert penalties.coral(features) == 2**2 + 6**2
    assert penalties.bottleneck(features) == 5
    assert penalties.vrex(jnp.array([1.0, 3.0])) == 1
    # Under MSE the two rows' gradients are 2(2 - 1)2 and 2(3 - 5)3.
    assert penalties.irm(jnp.array([[2.0, 3.0]]), jnp.array([[1.0, 5.0]]), loss="mse") == 4 * -12
    # Two single rows that no kernel connects: each K_aa is 7.
    assert penalties.mmd(jnp.array([[[0.0]], [[1000.0]]])) == 14
    assert penalties.eqrm(jnp.array([1.0, 3.0]), 0.5) == pytest.approx(2, abs=1e-5)


@pytest.mark.parametrize("penalty", FEATURE_PENALTIES)
@given(seed=st.integers(0, 1000), order=st.permutations(range(3)), shift=st.floats(-20, 20))
def test_feature_penalties_ignore_domain_order_and_a_common_shift(penalty, seed, order, shift):
    features, compiled = random_features(seed), jax.jit(penalty)
    np.testing.assert_allclose(compiled(features[order] + shift), compiled(features), rtol=1e-3)


@pytest.mark.parametrize("penalty", [penalties.coral, penalties.mmd])
@pytest.mark.parametrize("copies", [1, 3])
def test_matching_penalties_vanish_where_domains_agree(penalty, copies):
    assert penalty(jnp.tile(random_features(0)[0], (copies, 1, 1))) == pytest.approx(0, abs=1e-3)


def test_mmd_keeps_its_accuracy_on_wide_features_far_from_zero():
    features = np.random.default_rng(0).normal(3, 0.05, size=(2, 16, 512))
    points = features.reshape(32, 512)
    distances = np.square(points[:, None] - points).sum(axis=2)
    kernel = sum(np.exp(-(10.0**power) * distances) for power in range(-3, 4))
    expected = kernel[:16, :16].mean() + kernel[16:, 16:].mean() - 2 * kernel[:16, 16:].mean()
    assert penalties.mmd(jnp.array(features)) == pytest.approx(expected, rel=1e-4)


def test_gradients_are_finite_where_everything_is_equal():
    for penalty in FEATURE_PENALTIES:
        assert np.isfinite(jax.jit(jax.grad(penalty))(jnp.ones((3, 4, 2)))).all()
    for penalty in RISK_PENALTIES:
        assert np.isfinite(jax.jit(jax.grad(penalty))(jnp.ones(3))).all()


def test_an_exact_fit_has_no_gradient_under_mae():
    gradient = jax.grad(lambda f: row_losses(f, jnp.array([1.0, 1.0, 1.0]), loss="mae").sum())
    np.testing.assert_array_equal(gradient(jnp.array([0.0, 1.0, 2.0])), [-1, 0, 1])


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: row_losses(jnp.ones((4, 1)), jnp.ones(4), loss="mse"), r"\(4, 1\) and \(4,\)"),
        (lambda: row_losses(jnp.ones(4), jnp.ones(4), loss="huber"), "huber"),
        (lambda: penalties.irm(jnp.ones((2, 4, 1)), jnp.ones((2, 4)), loss="mae"), "predictions"),
        (lambda: penalties.coral(jnp.ones((4, 3))), "features"),
        (lambda: penalties.bottleneck(jnp.ones((4, 1, 3))), "row >= 2"),
        (lambda: penalties.eqrm(jnp.ones(1), 0.5), "domain >= 2"),
        (lambda: penalties.group_dro(jnp.ones(3), jnp.ones(1), 0.1), "log_weights"),
    ],
)
def test_a_wrong_shape_is_named(call, named):
    with pytest.raises(ValueError, match=named):
        call()


def outputs_with(risks, domains):
    return Outputs(*[None] * len(Outputs._fields))._replace(risks=risks, domains=domains)


def test_group_dro_moves_from_mean_to_worst_domain_as_eta_grows():
    def gradient(eta):
        loss, init, *_ = robust.group_dro(eta)
        risks = jnp.array([9.0, 10.0])
        return jax.grad(lambda r: loss(init(2), outputs_with(r, jnp.arange(2)))[0])(risks)

    got = jax.jit(jax.vmap(gradient))(jnp.array([0.0, np.log(3), 100.0]))
    np.testing.assert_allclose(got, [[0.5, 0.5], [0.25, 0.75], [0.0, 1.0]], atol=1e-6)


def test_group_dro_goes_by_domain_id_and_leaves_absent_domains_alone():
    loss, init, *_ = robust.group_dro(np.log(3))
    value, log_weights = loss(init(4), outputs_with(jnp.array([2.0, 1.0]), jnp.array([3, 0])))
    assert value == pytest.approx(0.75 * 2 + 0.25 * 1)
    np.testing.assert_allclose(np.exp(log_weights), [0.125, 0.25, 0.25, 0.375], rtol=1e-6)


def test_a_label_that_is_no_class_is_never_a_perfect_fit():
    losses = row_losses(jnp.zeros((4, 3)), jnp.array([3, -1, 0.9, 2]), loss="cross_entropy")
    np.testing.assert_allclose(losses, [np.nan, np.nan, np.nan, np.log(3)], rtol=1e-6)
