from math import ceil, comb, log2

import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, make_codec
from csiloop.components.metrics import sgcs

PANEL = Panel(2, 8, 2)


def lg(x):
    return ceil(log2(x))


def decode_as_the_standard_says(bits, ports, n3, rank, window, k1, m, k0):
    """One report, sharing no code with the codec. It must use up `bits`, and keep to the limits."""
    stream, half = iter(bits), k1 // 2

    def read(width):
        return sum(int(next(stream)) << place for place in reversed(range(width)))

    count = read(lg(min(rank, 2) * k0)) + 1
    i12, chosen = read(lg(comb(ports // 2, half))), []
    for i in range(half):
        x = max(x for x in range(ports // 2 - i) if comb(x, half - i) <= i12)
        i12 -= comb(x, half - i)
        chosen.append(ports // 2 - 1 - x)
    delays = (0, read(2 * (m == 2 and window == 4)) + 1)
    i18, i23 = [read(lg(k1 * m)) for _ in range(rank)], [read(4) for _ in range(rank)]
    cells = [(layer, i, f) for f in range(m) for i in range(k1) for layer in range(rank)]
    amplitudes, phases, bitmap, is_full = [], [], [], rank <= 2 and count == len(cells)
    high = max(0, ceil(count / 2) - rank), len(cells) - count // 2
    for values, flags in (high, (min(count - rank, count // 2), count // 2)):
        amplitudes += [read(3) for _ in range(values)]
        phases += [read(4) for _ in range(values)]
        bitmap += [is_full or read(1) for _ in range(flags)]
    cells = [cell for cell, flag in zip(cells, bitmap, strict=True) if flag]
    assert len(cells) == count <= 2 * k0 and not list(stream) and 0 not in i23 and delays[m - 1] < min(window, n3)
    assert np.bincount([layer for layer, *_ in cells]).max() <= k0
    w = np.zeros((rank, 2, ports // 2, n3), complex)
    for layer, i, f in cells:
        value = np.exp(2j * np.pi * np.arange(n3) * delays[f] / n3)
        if k1 * f + i != i18[layer]:
            value *= 2 ** ((amplitudes.pop(0) - 7) / 2) * np.exp(2j * np.pi * phases.pop(0) / 16)
        if i // half != i18[layer] % k1 // half:
            value *= 2 ** ((i23[layer] - 15) / 4)
        w[layer, i // half, chosen[i % half]] += value
    w = w.reshape(rank, ports, n3)
    # Where the delays cancel, the standard defines no precoder.
    return w / np.ma.masked_less(np.linalg.norm(w, axis=1, keepdims=True), 1e-9)


@pytest.mark.parametrize(
    ("combination", "k0", "pmi_bits"),
    [
        (1, 12, (121, 231, 257, 283)),
        (2, 16, (146, 292, 326, 360)),
        (3, 24, (202, 404, 438, 472)),
        (4, 32, (226, 452, 550, 584)),
        (5, 16, (160, 306, 340, 374)),
        (6, 24, (230, 449, 500, 551)),
    ],
)
def test_the_fullest_report_has_the_width_of_ts_38_212(combination, k0, pmi_bits):
    for rank, bits in enumerate(pmi_bits, 1):
        count_bits = lg(min(rank, 2) * k0)
        for window, extra in ((2, 0), (4, 2 * (combination > 4))):
            codec = make_codec("fetype2", PANEL, 13, rank=rank, combination=combination, delay_window=window)
            assert codec.sent_bits(np.ones((1, codec.num_bits))) == count_bits + bits + extra
            # With one coefficient less the bitmap returns, and the report is longer.
            assert codec.pmi_bits == {(4, 1): 251, (4, 2): 509}.get((combination, rank), bits + extra)


@pytest.mark.parametrize(
    ("ports", "subbands", "rank", "combination", "window", "sizes"),  # sizes are K1, M and K0
    [
        (32, 13, 1, 1, 2, (24, 1, 12)),
        (32, 13, 2, 5, 2, (16, 2, 16)),
        (32, 26, 4, 6, 4, (24, 2, 24)),
        (8, 1, 1, 4, 4, (8, 1, 8)),
        (4, 13, 2, 4, 2, (4, 1, 4)),
        (4, 2, 3, 8, 4, (4, 2, 6)),
        (12, 3, 3, 5, 4, (6, 2, 6)),
        (48, 9, 2, 7, 4, (48, 2, 48)),
        (64, 13, 1, 5, 4, (32, 2, 32)),
    ],
)
def test_reports_read_as_the_standard_says(ports, subbands, rank, combination, window, sizes):
    rng, options = np.random.default_rng(ports), {"rank": rank, "combination": combination, "delay_window": window}
    codec = make_codec("fetype2", Panel(1, ports // 2, 2), subbands, **options)
    target = rng.normal(size=(8, rank, ports, subbands, 2)) @ [1, 1j]
    # Codewords too, ports of equal strength, which fill the bitmap, and input on which every comparison ties.
    target[2:5] = codec.decode(rng.integers(0, 2, (3, codec.num_bits)))
    target[5], target[6], target[7] = 1, 0, np.eye(ports, 1) * (np.arange(subbands) == 0)
    bits = codec.encode(target)
    assert codec.pmi(bits).bitmap[5].all() == (combination == 4)
    for report, length, precoder in zip(bits, codec.sent_bits(bits), codec.decode(bits), strict=True):
        assert not report[length:].any()
        expected = decode_as_the_standard_says(report[:length], ports, subbands, rank, window, *sizes)
        assert np.ma.allclose(precoder, expected, atol=1e-5)


@pytest.mark.parametrize("offset", [1, 2, 3])
def test_each_layer_may_be_strongest_at_either_delay(offset):
    w, late = np.zeros((1, 2, 32, 13), complex), np.exp(2j * np.pi * offset * np.arange(13) / 13)
    w[0, 0, 3], w[0, 0, 21], w[0, 1, 7], w[0, 1, 9] = 1, 0.5j * late, -0.5, late
    codec = make_codec("fetype2", PANEL, 13, rank=2, combination=5, delay_window=4)
    bits = codec.encode(w * np.exp(1j * np.arange(13) ** 2))
    assert sgcs(codec.decode(bits), w) > 0.9999
    assert codec.pmi(bits).delays.tolist() == [[[0, offset]] * 2]
    assert (codec.pmi(bits).strongest // 16).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("panel", "subbands", "options", "message"),
    [
        (PANEL, 13, {"combination": 7}, "or 6 on 32 ports"),
        (Panel(2, 3, 2), 13, {"combination": 6}, "2, 3, 4, 5, 7 or 8 on 12 ports"),
        (Panel(1, 2, 2), 13, {"combination": 1}, "2, 3, 4, 5, 7 or 8 on 4 ports"),
        (Panel(4, 8, 2), 13, {"combination": 8}, "or 7 on 64 ports"),
        (Panel(1, 2, 2), 13, {"combination": 5, "rank": 3}, "rank = 1 or 2"),
        (PANEL, 13, {"delay_window": 3}, "delay_window = 2 or 4"),
        (PANEL, 1, {"combination": 5}, "two subbands"),
        (PANEL, 13, {"ports": 20}, "ports = 4, 8, 12"),
        (Panel(4, 16, 2), 13, {}, "not a 4x16x2 panel"),
        (Panel(4, 8), 13, {}, "two polarizations"),
    ],
)
def test_refuses_what_the_standard_bars(panel, subbands, options, message):
    with pytest.raises(CsiloopError, match=message):
        make_codec("fetype2", panel, subbands, **options)
