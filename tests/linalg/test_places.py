"""The quick ways with ordered places, against numpy's plain ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xlsmodel.linalg.places import among, run_of, start_of_run
from xlsmodel.linalg.vectors import summed_by

CODES = {
    "every label in turn": np.arange(5).repeat(8),
    "some labels in turn": np.repeat([1, 4], [9, 20]),
    "a label that returns": np.repeat([2, 0, 2], 10),
    "a run": np.arange(1, 4),
    "scattered": np.array([3, 0, 3, 1, 0]),
    "none": np.arange(0),
}


@pytest.mark.parametrize("leading", [(), (1,), (2, 3)])
@pytest.mark.parametrize("name", CODES)
def test_sums_by_code(name, leading):
    codes = CODES[name]
    values = np.random.default_rng(0).normal(size=(*leading, len(codes)))
    expected = np.atleast_2d(values @ (codes[:, None] == np.arange(5)))
    assert_allclose(summed_by(codes, values, 5), expected, atol=1e-12)


def test_what_is_known_of_an_array_ends_with_it():
    for first in range(50):  # each is likely to lie where the last one did
        assert start_of_run(np.array([first, first + 2, first + 1, first + 3])) is None
        assert start_of_run(np.arange(first, first + 4)) == first


@pytest.mark.parametrize("chosen", [slice(None), slice(1, 3), run_of(0, 4), np.array([3, 1, 1, 0])])
@pytest.mark.parametrize("places", [run_of(0, 4), run_of(2, 4), np.array([5, 5, 0, 2])])
def test_some_places(places, chosen):
    assert_array_equal(among(places, chosen), places[chosen])
