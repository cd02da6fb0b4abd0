import numpy as np
import pytest
from scipy import stats

from experiments.verdict_simulation import WORLDS, winner_rate
from wildtab_jax.analysis.statistics import paired_interval


@pytest.mark.parametrize("axis", range(3))
def test_with_one_kind_of_spread_it_is_students_interval(axis):
    values = np.array([1.0, 2.0, 4.0, 9.0])
    shape = [4 if each == axis else 1 for each in range(3)]
    differences = np.broadcast_to(values.reshape(shape), (4, 4, 4)) * 5
    interval = paired_interval(differences, np.full((4, 4), 5), comparisons=9)
    expected = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / 9)
    np.testing.assert_allclose(interval, [4, *expected])


def test_one_seed_decides_nothing():
    assert paired_interval(-np.ones((1, 5, 5)), np.ones((5, 5)), 1) == (-1, -np.inf, np.inf)


@pytest.mark.parametrize("world", WORLDS)
def test_equal_methods_seldom_get_a_winner(world):
    assert winner_rate(WORLDS[world], gain=0, studies=400) <= 0.055


def test_a_real_gain_is_found():
    assert winner_rate(WORLDS["typical"], gain=0.2, studies=200) > 0.9
