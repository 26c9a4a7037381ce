from itertools import combinations

import numpy as np

from csiloop.components.feedback.nr.fields import FieldReader, subset_index, subset_members, write_fields


def test_each_report_has_its_own_widths_and_is_padded_with_zeros():
    bits = write_fields([(np.array([5, 1]), np.array([3, 1])), (np.array([[2, 9], [3, 9]]), np.array([2, 0]))], 6)
    assert bits.tolist() == [[1, 0, 1, 1, 0, 0], [1, 1, 1, 0, 0, 0]]


def test_fields_read_back_at_any_width_and_offset():
    rng = np.random.default_rng(0)
    widths = rng.integers(0, 41, (50, 12))
    values = rng.integers(0, 2**widths)
    reader = FieldReader(write_fields([(values, widths)], widths.sum(axis=1).max()))
    assert (np.hstack([reader.read(widths[:, :5], 5), reader.read(widths[:, 5:], 7)]) == values).all()


def test_subsets_are_numbered_from_the_last_to_the_first():
    subsets = np.array(list(combinations(range(16), 4)))
    numbers = np.arange(1820)[::-1]
    assert (subset_index(subsets, 16) == numbers).all()
    assert (subset_members(numbers, 16, 4) == subsets).all()
    assert subset_members(np.array(2047), 16, 4).tolist() == [0, 1, 2, 3]
