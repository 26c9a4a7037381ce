import numpy as np
import pytest

from csiloop.components.feedback.bits import BitReader, pack, pack_floats, unpack, unpack_floats, width_for


def test_fields_read_like_binary_numerals():
    bits = pack(np.array([[5, 0, 1, 300]]), [3, 0, 2, 10])
    assert "".join(map(str, bits[0])) == f"{5:03b}{1:02b}{300:010b}"
    assert [width_for(choices) for choices in (1, 2, 3, 4, 5, 2**40 + 1)] == [0, 1, 2, 2, 3, 41]


@pytest.mark.parametrize("seed", range(5))
def test_any_fields_come_back(seed):
    rng = np.random.default_rng(seed)
    widths = rng.integers(0, 63, 7)
    first, second, third = rng.integers(0, 2**widths, (4, 3, 7)), rng.integers(0, 32, 4), rng.integers(0, 8, (4, 9))
    reader = BitReader(np.concatenate([pack(first, widths), pack(second, 5), pack(third, 3)], axis=1))
    assert np.array_equal(reader.read(widths, 3, 7), first)
    assert np.array_equal(reader.read(5), second)
    assert np.array_equal(unpack(reader.take(27), 3), third)
    with pytest.raises(ValueError, match="past the end"):
        reader.take(1)


@pytest.mark.parametrize("value", [-1, 8])
def test_a_value_outside_its_field_is_refused(value):
    with pytest.raises(ValueError, match="does not fit"):
        pack(np.array([value]), 3)


def test_floats_are_ieee_754():
    bits = pack_floats(np.array([[1 - 2j]], np.complex64))
    assert unpack(bits, 32).tolist() == [[0x3F800000, 0xC0000000]]
    assert unpack_floats(bits).tolist() == [[1 - 2j]]
    assert unpack_floats(np.ones((1, 64), np.uint8)).tolist() == [[0]]
