import math
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lampost.errors import InputError
from lampost.theory import free

SEQUENCES = st.lists(st.fractions(-5, 5, max_denominator=9), max_size=9)


def all_partitions(n):
    if n == 0:
        yield ()
        return
    for blocks in all_partitions(n - 1):
        yield (*blocks, (n,))
        for position, block in enumerate(blocks):
            yield (*blocks[:position], (*block, n), *blocks[position + 1 :])


def crosses(partition):
    chords = [(pair, block) for block in partition for pair in combinations(block, 2)]
    return any(one != other and a < c < b < d for (a, b), one in chords for (c, d), other in chords)


def summed(partitions, cumulants):
    return sum(math.prod(cumulants[len(block) - 1] for block in partition) for partition in partitions)


@pytest.mark.parametrize("n", range(8))
def test_non_crossing_partitions_are_those_that_do_not_cross(n):
    found = list(free.non_crossing_partitions(n))
    assert sorted(found) == sorted(partition for partition in all_partitions(n) if not crosses(partition))
    assert len(found) == math.comb(2 * n, n) // (n + 1)


def test_moments_are_sums_over_partitions():
    cumulants = [Fraction(k * k - 7, k + 2) for k in range(8)]
    orders = range(1, 9)
    assert free.moments_from_free_cumulants(cumulants) == [
        summed(free.non_crossing_partitions(n), cumulants) for n in orders
    ]
    assert free.moments_from_classical_cumulants(cumulants) == [
        summed(all_partitions(n), cumulants) for n in orders
    ]


@given(SEQUENCES)
def test_cumulants_invert_moments_exactly(moments):
    assert free.moments_from_free_cumulants(free.free_cumulants(moments)) == moments
    assert free.moments_from_classical_cumulants(free.classical_cumulants(moments)) == moments


def test_nothing_is_lost_to_cancellation_or_to_overflow():
    catalan = [math.comb(2 * n, n) // (n + 1) for n in range(1, 61)]
    assert free.free_cumulants(catalan) == [1] * 60
    assert free.free_cumulants(np.array(catalan[:34], np.int64)) == [1] * 34


def test_a_float_is_the_decimal_that_it_prints_as():
    assert free.free_cumulants([0.1, 0.01]) == [Fraction(1, 10), 0]


def test_moments_of_products():
    square = free.marchenko_pastur(1)
    assert (square * square * square).moments(9) == free.fuss_catalan(3).moments(9)
    # tr (S A)^2 = tr S^2 (tr A)^2 for a semicircle S, which has no S-transform.
    assert (free.semicircle(3) * free.atoms([1, 4])).moments(3) == [0, 3 * Fraction(5, 2) ** 2, 0]


def test_two_coins_have_the_moments_of_the_arcsine_law():
    coin = free.atoms([-1, 1])
    assert (coin + coin).moments(10)[1::2] == [math.comb(2 * n, n) for n in range(1, 6)]


@pytest.mark.parametrize("moments", [[1, math.nan], [1, "2"], [1j], 3])
def test_bad_moments_are_refused(moments):
    with pytest.raises(InputError, match="moments"):
        free.free_cumulants(moments)
