"""The penalties as someone else's training loop calls them."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wildtab_jax import penalties

DOMAINS, ROWS = 4, 12


def risks_of(rows, ids):
    return penalties.domain_risks(rows[:, 0], rows[:, 1], ids, DOMAINS, loss="mse")


def with_risks(function):
    return lambda rows, ids: function(*risks_of(rows, ids))


PENALTIES = {
    "coral": lambda rows, ids: penalties.coral(rows, ids, DOMAINS),
    "mmd": lambda rows, ids: penalties.mmd(rows, ids, DOMAINS),
    "bottleneck": lambda rows, ids: penalties.bottleneck(rows, ids, DOMAINS),
    "irm": lambda rows, ids: penalties.irm(rows[:, 0], rows[:, 1], ids, DOMAINS, loss="mse"),
    "dann": lambda rows, ids: penalties.dann(
        rows, lambda z: jnp.tanh(z[:, [0, 1, 2, 0]]), ids, 0.5
    ),
    "vrex": with_risks(penalties.vrex),
    "eqrm": with_risks(lambda risks, present: penalties.eqrm(risks, 0.8, present)),
    "group_dro": with_risks(lambda r, p: penalties.group_dro(r, jnp.zeros(DOMAINS), 0.0, p)[0]),
}
COMPILED = {name: jax.jit(jax.value_and_grad(each)) for name, each in PENALTIES.items()}
any_ids = st.lists(st.integers(-1, DOMAINS - 1), min_size=ROWS, max_size=ROWS).map(np.array)
any_rows = st.integers(0, 1000).map(lambda seed: np.random.default_rng(seed).normal(size=(ROWS, 3)))


def test_values_worked_by_hand():
    # Domain 0 has mean 1 and variance 2, and domain 3 has 3 and 4. 1 is absent, and 2 has one row.
    rows, ids = jnp.array([1.0, 0, 9, 3, 2, 5])[:, None], jnp.array([3, 0, 2, 3, 0, 3])
    assert penalties.coral(rows, ids, 4) == pytest.approx(2**2 + 2**2)
    assert penalties.bottleneck(rows, ids, 4) == pytest.approx(3)
    risks, present = penalties.domain_risks(rows[:, 0], jnp.zeros(6), ids, 4, loss="mae")
    np.testing.assert_array_equal(risks, [1, np.nan, 9, 3])
    assert penalties.vrex(risks, present) == pytest.approx(np.var([1, 9, 3]))
    assert np.isnan(penalties.vrex(risks))
    assert penalties.eqrm(risks, 0.9, present) == pytest.approx(
        penalties.eqrm(risks[present], 0.9).item()
    )
    loss, log_weights = penalties.group_dro(risks, jnp.zeros(4), np.log(2) / 2, present)
    assert loss == pytest.approx((1 + 16 * 9 + 2 * 3) / 19)
    np.testing.assert_allclose(np.exp(log_weights), np.array([3, 19, 48, 6]) / 76, rtol=1e-5)


@pytest.mark.parametrize("name", sorted(PENALTIES.keys() - {"dann"}))
@given(rows=any_rows, ids=any_ids, names=st.permutations(range(DOMAINS)))
def test_the_order_of_the_domains_changes_nothing(name, rows, ids, names):
    renamed = np.append(names, -1)[ids]
    got, expected = (COMPILED[name](rows, each)[0] for each in (renamed, ids))
    assert got == pytest.approx(float(expected), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("name", PENALTIES)
@given(rows=any_rows, ids=any_ids)
def test_padding_may_hold_anything_and_gradients_stay_finite(name, rows, ids):
    value, gradient = COMPILED[name](np.where(ids[:, None] < 0, np.nan, rows), ids)
    assert value == COMPILED[name](rows, ids)[0]
    assert np.isfinite(gradient).all() and not gradient[ids < 0].any()
    assert np.isfinite(COMPILED[name](np.ones_like(rows), ids)[1]).all()


@pytest.mark.parametrize("name", sorted(PENALTIES.keys() - {"eqrm"}))
@given(rows=any_rows, ids=any_ids, direction=any_rows)
def test_gradients_match_finite_differences(name, rows, ids, direction):
    with jax.enable_x64(True):
        above, below = (COMPILED[name](rows + move * direction, ids)[0] for move in (1e-6, -1e-6))
        slope = np.sum(COMPILED[name](rows, ids)[1] * direction)
        assert slope == pytest.approx(float(above - below) / 2e-6, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", ["coral", "mmd", "vrex"])
@given(rows=any_rows)
def test_nothing_is_left_where_the_domains_agree(name, rows):
    value, _ = COMPILED[name](np.tile(rows[:4], (3, 1)), np.repeat([3, 0, 1], 4))
    assert value == pytest.approx(0, abs=2e-3)


@pytest.mark.parametrize("name", PENALTIES)
def test_vmapped_bfloat16_inputs_give_single_precision_results(name):
    random = np.random.default_rng(0)
    rows = jnp.array(random.normal(5, 1, size=(2, ROWS, 3)), jnp.bfloat16)
    ids = random.integers(DOMAINS, size=(2, ROWS))
    values, gradients = jax.jit(jax.vmap(COMPILED[name]))(rows, ids)
    assert (values.dtype, gradients.dtype) == (jnp.float32, jnp.bfloat16)
    expected = [COMPILED[name](rows[i].astype(jnp.float32), ids[i])[0] for i in range(2)]
    np.testing.assert_allclose(values, expected, rtol=1e-4)


@pytest.mark.parametrize("name", PENALTIES)
def test_an_id_past_the_last_domain_is_never_ignored(name):
    rows, ids = np.ones((ROWS, 3)), np.arange(ROWS) % DOMAINS + 1
    assert np.isnan(COMPILED[name](rows, ids)[0])


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda x, ids: penalties.coral(x, ids), "num_domains"),
        (lambda x, ids: penalties.coral(x, ids + 1, 4), "below num_domains=4, got 4"),
        (lambda x, ids: penalties.mmd(x, ids[:, None], 4), r"domains must be \(4,\)"),
        (lambda x, ids: penalties.mmd(x, ids * 1.0, 4), "integers"),
        (lambda x, ids: penalties.mmd(x[None], ids, 4), r"features must be \[row, feature\]"),
        (lambda x, ids: penalties.irm(x, x[:, 0], ids, 4, loss="mse"), r"\(4, 1\) and \(4,\)"),
        (lambda x, ids: penalties.domain_risks(x[:, 0], x, ids, 4, loss="mae"), "predictions"),
        (lambda x, ids: penalties.dann(x, lambda z: z), "domains"),
        (lambda x, ids: penalties.vrex(x[:, 0], ids), "present must be"),
        (lambda x, ids: penalties.eqrm(x[:, 0], x[:, 0]), "quantile must be a scalar"),
    ],
)
def test_a_wrong_argument_is_named(call, named):
    with pytest.raises(ValueError, match=named):
        call(np.ones((4, 1)), np.arange(4))


def test_importing_them_loads_only_jax_and_changes_no_setting():
    script = """
import sys, jax, jax.scipy.special
before, settings = set(sys.modules), dict(jax.config.values)
import wildtab_jax.penalties
print({name.split(".")[0] for name in set(sys.modules) - before}, settings == jax.config.values)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert printed == "{'wildtab_jax'} True\n"


@given(rows=any_rows, ids=any_ids)
def test_corals_two_ways_of_summing_agree_to_the_second_derivative(rows, ids):
    with jax.enable_x64(True):
        few, many = (coral_and_curvature(rows, ids, count) for count in (DOMAINS, 100))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-9), few, many)


@jax.jit(static_argnums=2)
def coral_and_curvature(rows, ids, count):
    return jax.jvp(
        jax.value_and_grad(lambda z: penalties.coral(z, ids, count)), (rows,), (rows**2,)
    )


@pytest.mark.parametrize("penalty", [penalties.coral, penalties.mmd])
def test_second_derivatives_match_finite_differences(penalty):
    with jax.enable_x64(True):
        rows, direction = np.random.default_rng(0).normal(size=(2, 3, 4, 2))
        gradient = jax.jit(jax.grad(penalty))
        change = (gradient(rows + 1e-6 * direction) - gradient(rows - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(jax.jvp(gradient, (rows,), (direction,))[1], change, atol=1e-6)
