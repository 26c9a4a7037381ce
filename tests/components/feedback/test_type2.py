import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, make_codec
from csiloop.components.feedback.nr.beams import LAYOUTS
from csiloop.components.metrics import sgcs

PANEL = Panel(2, 8, 2)
RESOLUTIONS = [{"psk": 4}, {"psk": 8}, {"psk": 8, "subband_amplitude": True}]


@pytest.mark.parametrize(
    ("beams", "count_bits", "pmi_bits"),
    [
        (2, 2, [(100, 189), (139, 267), (178, 345)]),
        (3, 3, [(162, 310), (227, 440), (240, 466)]),
        (4, 3, [(221, 427), (312, 609), (351, 687)]),
    ],
)
def test_widths_are_those_of_ts_38_212(beams, count_bits, pmi_bits):
    for options, by_rank in zip(RESOLUTIONS, pmi_bits, strict=True):
        for rank, bits in enumerate(by_rank, 1):
            codec = make_codec("type2", PANEL, 13, rank=rank, beams=beams, **options)
            assert (codec.pmi_bits, codec.num_bits) == (bits, bits + rank * count_bits)


def test_a_report_written_by_hand():
    codec = make_codec("type2", Panel(1, 4, 2), 3, beams=3, subband_amplitude=True)
    # M = 5; q1 = 1; beams 0, 2, 3; coefficient 1 is strongest; k = 5, (7), 0, 7, 5, 5. Coefficient 5 loses the tie
    # for the full resolution, so it has QPSK and no subband amplitude. Subbands come as 0, 2, 1.
    text = "100 01 01 001 101 000 111 101 101" + " 001 010 011 01 011" + " 000 000 000 00 111" + " 111 100 000 11 100"
    bits = np.array([[int(bit) for bit in text.replace(" ", "").ljust(codec.num_bits, "0")]])
    assert codec.sent_bits(bits) == len(text.replace(" ", "")) < codec.num_bits
    s, e = 0.5**0.5, np.exp(0.25j * np.pi)
    weights = np.array(
        [
            [0.5 * s * e, 1, 0, e**2, 0.5 * e**3, 0.5j],
            [0.5 * e**7, 1, 0, s * e**4, 0.5 * s, -0.5j],
            [0.5, 1, 0, 1, 0.5, 0.5],
        ]
    )
    beams = np.exp(2j * np.pi * np.outer([1, 9, 13], np.arange(4)) / 16)
    want = (weights @ np.kron(np.eye(2), beams)).T
    want /= np.linalg.norm(want, axis=0)
    assert np.allclose(codec.decode(bits)[0, 0], want, atol=1e-6)
    assert sgcs(codec.decode(codec.encode(want[None, None])), want[None, None]) > 0.98
    assert (codec._format.write(codec.pmi(bits)) == bits).all()


@pytest.mark.parametrize(("columns", "rows"), LAYOUTS)
def test_any_bits_decode_and_the_search_finds_them_again(columns, rows):
    rng = np.random.default_rng(columns * rows)
    for options in RESOLUTIONS:
        beams = min(columns * rows, rng.integers(2, 5))
        codec = make_codec("type2", Panel(rows, columns, 2), 7, rank=rng.integers(1, 3), beams=beams, **options)
        bits = rng.integers(0, 2, (16, codec.num_bits))
        w = codec.decode(bits)
        # Even where M_l and the amplitudes disagree, nothing past the length that M_l gives is read.
        assert np.array_equal(codec.decode(bits ^ (np.arange(codec.num_bits) >= codec.sent_bits(bits)[:, None])), w)
        assert np.allclose(np.linalg.norm(w, axis=2), 1, atol=1e-5)
        assert sgcs(codec.decode(codec.encode(w)), w).mean() > 0.97


def test_zero_amplitudes_shorten_the_report():
    codec = make_codec("type2", PANEL, 13)
    beam = np.kron([1, 0], np.ones(16))[None, None, :, None].repeat(13, axis=3)
    bits = codec.encode(beam)
    assert codec.sent_bits(bits) == 3 + 15 + 3 + 3 * 7
    assert not bits[0, :3].any() and not bits[0, 3 + 15 + 3 :].any()
    assert sgcs(codec.decode(bits), beam) > 0.9999


@pytest.mark.parametrize(
    ("panel", "options", "message"),
    [
        (PANEL, {"rank": 3}, "rank = 1 or 2"),
        (PANEL, {"psk": 16}, "psk = 4 or 8"),
        (PANEL, {"beams": 4.0}, "beams = 2, 3 or 4"),
        (Panel(1, 2, 2), {"beams": 3}, "beams = 2 on 4 ports"),
        (Panel(1, 1, 2), {}, "not a 1x1x2 panel"),
    ],
)
def test_refuses_what_the_standard_lacks(panel, options, message):
    with pytest.raises(CsiloopError, match=message):
        make_codec("type2", panel, 13, **options)
