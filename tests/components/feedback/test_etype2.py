from math import ceil, comb, log2

import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, make_codec
from csiloop.components.feedback.nr.beams import LARGE_LAYOUTS, LAYOUTS
from csiloop.components.metrics import sgcs

PANEL = Panel(2, 8, 2)


def lg(x):
    return ceil(log2(x))


def members(index, population, size):
    """The algorithm of TS 38.214 5.2.2.2.3."""
    for i in range(size):
        x = max(x for x in range(population - i) if comb(x, size - i) <= index)
        index -= comb(x, size - i)
        yield population - 1 - x


def decode_as_the_standard_says(bits, panel, n3, rank, beam_count, m, k0, n4=1):
    """One report, field by field, sharing no code with the codec. It must use up `bits`, and keep to the limits."""
    stream = iter(bits)

    def read(width):
        return sum(int(next(stream)) << place for place in reversed(range(width)))

    n1, n2, size = panel.columns, panel.rows, 2 * beam_count
    q = min(n4, 2)
    count = read(lg(k0 if rank == 1 else 2 * k0)) + 1
    q1, q2 = read(2), read(2 * (n2 > 1))
    beams = [
        np.kron(
            np.exp(2j * np.pi * (4 * (n % n1) + q1) * np.arange(n1) / (4 * n1)),
            np.exp(2j * np.pi * (4 * (n // n1) + q2) * np.arange(n2) / (4 * n2)),
        )
        for n in members(read(lg(comb(n1 * n2, beam_count))), n1 * n2, beam_count)
    ]
    i18 = [read(lg(count if rank == 1 else size * q)) for _ in range(rank)]
    i23 = [read(4) for _ in range(rank)]
    i15, span = (read(lg(2 * m)), 2 * m) if n3 > 19 else (0, n3)
    last = (i15 and i15 - span) + span - 1
    delays = [
        [0]
        + [n + 1 if n < last else n + 1 + n3 - span for n in members(read(lg(comb(span - 1, m - 1))), span - 1, m - 1)]
        for _ in range(rank)
    ]
    dopplers = [(0, read(lg(n4 - 1)) + 1) if n4 > 1 else (0,) for _ in range(rank)]
    assert np.max(dopplers) < n4

    def priority(layer, i, f, n, tau):
        return size * rank * (m * tau + f if n4 > 1 else min(2 * n, 2 * (n3 - n) - 1)) + rank * i + layer

    cells = sorted(
        (priority(layer, i, f, n, tau), layer, i, n, tau)
        for layer in range(rank)
        for i in range(size)
        for f, n in enumerate(delays[layer])
        for tau in range(q)
    )
    amplitudes, phases, bitmap = [], [], []
    for values, flags in (
        (max(0, ceil(count / 2) - rank), len(cells) - count // 2),
        (min(count - rank, count // 2), count // 2),
    ):
        amplitudes += [read(3) for _ in range(values)]
        phases += [read(4) for _ in range(values)]
        bitmap += [read(1) for _ in range(flags)]
    cells = [cell[1:] for cell, flag in zip(cells, bitmap, strict=True) if flag]
    assert len(cells) == count <= 2 * k0 and not list(stream) and 0 not in i23
    assert np.bincount([layer for layer, *_ in cells]).max() <= k0
    strongest = i18 if rank > 1 else [sorted(size * tau + i for _, i, n, tau in cells if n == 0)[i18[0]]]
    w = np.zeros((rank, 2, n1 * n2, n4 * n3), complex)
    s, t = np.divmod(np.arange(n4 * n3), n3)
    for layer, i, n, tau in cells:
        value = 1
        if (size * tau + i, n) != (strongest[layer], 0):
            value = 2 ** ((amplitudes.pop(0) - 7) / 2) * np.exp(2j * np.pi * phases.pop(0) / 16)
        if i // beam_count != strongest[layer] % size // beam_count:
            value *= 2 ** ((i23[layer] - 15) / 4)
        w[layer, i // beam_count] += value * np.outer(
            beams[i % beam_count], np.exp(2j * np.pi * (t * n / n3 + s * dopplers[layer][tau] / n4))
        )
    w = w.reshape(rank, -1, n4 * n3)
    # Where the terms cancel, the standard defines no precoder.
    return w / np.ma.masked_less(np.linalg.norm(w, axis=1, keepdims=True), 1e-9)


@pytest.mark.parametrize(
    ("combination", "count_bits", "pmi_bits"),
    [
        (1, 2, (62, 113)),
        (2, 3, (91, 169)),
        (3, 3, (111, 207)),
        (4, 4, (168, 319)),
        (5, 5, (225, 431)),
        (6, 5, (279, 539)),
        (7, 5, (243, 467)),
        (8, 6, (328, 635)),
    ],
)
def test_widths_are_those_of_ts_38_212(combination, count_bits, pmi_bits):
    for rank, bits in enumerate(pmi_bits, 1):
        codec = make_codec("etype2", PANEL, 13, rank=rank, combination=combination)
        assert (codec.pmi_bits, codec.num_bits) == (bits, bits + count_bits + rank - 1)


@pytest.mark.parametrize(
    ("rows", "columns", "subbands", "rank", "combination", "split", "sizes"),  # sizes are L, M_υ and K0
    [
        (2, 8, 13, 1, 4, 1, (4, 4, 16)),
        (4, 4, 13, 2, 8, 1, (6, 4, 36)),
        (3, 4, 19, 3, 6, 1, (4, 5, 40)),
        (2, 3, 13, 4, 1, 1, (2, 2, 4)),
        (1, 2, 4, 1, 1, 1, (2, 1, 1)),
        (2, 2, 5, 4, 4, 1, (4, 1, 8)),
        (1, 6, 18, 2, 5, 2, (4, 3, 18)),
        (2, 8, 26, 1, 3, None, (4, 4, 8)),
        (1, 16, 37, 2, 6, 2, (4, 10, 40)),
        (2, 4, 20, 4, 2, 2, (2, 2, 6)),
        (2, 8, 24, 3, 5, 1, (4, 6, 36)),
        (3, 8, 13, 2, 7, 1, (6, 4, 24)),
        (8, 8, 26, 4, 4, 2, (4, 2, 16)),
    ],
)
def test_reports_read_as_the_standard_says(rows, columns, subbands, rank, combination, split, sizes):
    panel, rng = Panel(rows, columns, 2), np.random.default_rng(subbands)
    codec = make_codec("etype2", panel, subbands, rank=rank, combination=combination, precoders_per_subband=split)
    check_against_the_standard(codec, sizes, rng)


def check_against_the_standard(codec, sizes, rng):
    panel, rank, subbands, columns = codec.panel, codec.rank, codec.frequencies, codec.intervals * codec.frequencies
    target = rng.normal(size=(6, rank, panel.ports, columns, 2)) @ [1, 1j]
    # Codewords too, whose reports are shorter than the longest, and input on which every comparison ties.
    target[2:4] = codec.decode(rng.integers(0, 2, (2, codec.num_bits)))
    target[4], target[5] = 0, np.eye(panel.ports, 1) * (np.arange(columns) == 0)
    bits = codec.encode(target)
    for report, length, precoder in zip(bits, codec.sent_bits(bits), codec.decode(bits), strict=True):
        assert not report[length:].any()
        expected = decode_as_the_standard_says(report[:length], panel, subbands, rank, *sizes, codec.intervals)
        assert np.ma.allclose(precoder, expected, atol=1e-5)


@pytest.mark.parametrize(("columns", "rows"), LAYOUTS + LARGE_LAYOUTS)
def test_any_bits_decode_and_the_search_finds_them_again_under_any_subband_phases(columns, rows):
    rng = np.random.default_rng(columns * rows)
    for rank, subbands in enumerate((13, 26, 9, 31), 1):
        combination = rng.integers(1, 3 if columns * rows == 2 else 7)
        codec = make_codec("etype2", Panel(rows, columns, 2), subbands, rank=rank, combination=combination)
        bits = rng.integers(0, 2, (16, codec.num_bits))
        bits[0], bits[1] = 0, 1
        w = codec.decode(bits)
        assert np.allclose(np.linalg.norm(w, axis=2), 1, atol=1e-5)
        w = w * np.exp(2j * np.pi * rng.random((16, rank, 1, subbands)))
        assert sgcs(codec.decode(codec.encode(w)), w).mean() > 0.95


@pytest.mark.parametrize(("coefficients", "pmi_bits"), [(16, 168), (15, 161), (8, 111), (1, 59)])
def test_a_report_s_length_follows_from_its_count_of_coefficients(coefficients, pmi_bits):
    codec = make_codec("etype2", PANEL, 13, combination=4)
    bits = np.random.default_rng(0).integers(0, 2, (5, codec.num_bits))
    bits[:, :4] = [int(bit) for bit in f"{coefficients - 1:04b}"]
    assert codec.sent_bits(bits).tolist() == 5 * [4 + pmi_bits]


def test_r_sets_the_number_of_delays_whatever_n3():
    # 76 RB with precoders of 4 RB is legal only as R = 2, and then has M = 3 in place of 5.
    for split, delays in ((1, 5), (2, 3)):
        codec = make_codec("etype2", PANEL, 19, combination=4, precoders_per_subband=split)
        assert codec.pmi(np.zeros((1, codec.num_bits), np.uint8)).delays.shape == (1, 1, delays)


@pytest.mark.parametrize("split", [1, 2])
def test_every_nr_band_can_be_reported(split):
    # Table 5.2.1.4-2. A band that starts inside a subband has one precoder more.
    sizes = {(4, 8): range(24, 73), (8, 16): range(73, 145), (16, 32): range(145, 276)}
    counts = {
        ceil(rb * split / size) + extra for pair in sizes for size in pair for rb in sizes[pair] for extra in (0, 1)
    }
    assert max(counts) == (19, 37)[split - 1]
    for subbands in counts:
        beam = (np.arange(32) < 16).reshape(1, 1, 32, 1) * np.exp(1j * np.arange(subbands) ** 2)
        codec = make_codec("etype2", PANEL, subbands, combination=1 + subbands % 6, precoders_per_subband=split)
        assert sgcs(codec.decode(codec.encode(beam)), beam) > 0.99


def test_delays_that_cancel_in_a_subband_still_give_a_unit_precoder():
    codec = make_codec("etype2", Panel(1, 2, 2), 8, combination=1)
    # Two coefficients on beam 0, at delays 0 and 7, equal and opposite.
    bits = np.array([[int(bit) for bit in "1 00 0 1111 000 1000100 111 1000 0".replace(" ", "")]])
    assert np.allclose(abs(codec.decode(bits)[0, 0].T), [0.5**0.5, 0.5**0.5, 0, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("panel", "subbands", "options", "message"),
    [
        (PANEL, 13, {"combination": 9}, "combination = 1, .* or 8"),
        (Panel(2, 4, 2), 13, {"combination": 7}, "or 6 on 16 ports"),
        (Panel(1, 2, 2), 13, {"combination": 3}, "1 or 2 on 4 ports"),
        (PANEL, 13, {"combination": 7, "rank": 3}, "rank = 1 or 2 in combination 7"),
        (PANEL, 26, {"combination": 8}, "precoders_per_subband = 1 in combination 8"),
        (PANEL, 4, {"combination": 1, "rank": 3}, "too few for rank 3"),
        (PANEL, 52, {}, "1 to 38 subbands"),
        (Panel(8, 4, 2), 13, {}, "not a 8x4x2 panel"),
    ],
)
def test_refuses_what_the_standard_lacks(panel, subbands, options, message):
    with pytest.raises(CsiloopError, match=message):
        make_codec("etype2", panel, subbands, **options)


@pytest.mark.parametrize(
    ("panels", "pmi_bits"),  # of combinations 1, 4, 6 and 8, at ranks 1 and 2
    [
        ([(3, 8), (4, 6)], [64, 115, 171, 322, 282, 542, 333, 640]),
        ([(2, 16), (4, 8)], [64, 115, 173, 324, 284, 544, 335, 642]),
        ([(4, 16), (8, 8)], [66, 117, 177, 328, 288, 548, 342, 649]),
    ],
)
def test_release_19_widens_only_the_choice_of_beams(panels, pmi_bits):
    for panel in (Panel(*sides, 2) for sides in panels):
        codecs = [make_codec("etype2", panel, 13, rank=rank, combination=c) for c in (1, 4, 6, 8) for rank in (1, 2)]
        assert [codec.pmi_bits for codec in codecs] == pmi_bits
        # Combination 5 of the predicted PMI has the beams of combination 4 here, and 315 bits on 32 ports.
        assert make_codec("etype2-doppler", panel, 13, intervals=4).pmi_bits == 315 + pmi_bits[2] - 168


@pytest.mark.parametrize(
    ("combination", "k0", "pmi_bits"),  # for 1, 2 and 4 intervals, at ranks 1 and 2
    [
        (1, 2, [(35, 61), (58, 107), (60, 111)]),
        (2, 8, [(91, 169), (164, 315), (166, 319)]),
        (3, 8, [(111, 207), (200, 385), (202, 389)]),
        (4, 8, [(111, 207), (200, 385), (202, 389)]),
        (5, 16, [(168, 319), (313, 609), (315, 613)]),
        (6, 24, [(225, 431), (426, 833), (428, 837)]),
        (7, 28, [(279, 539), (532, 1045), (534, 1049)]),
        (8, 24, [(243, 467), (460, 901), (462, 905)]),
        (9, 36, [(328, 635), (629, 1237), (631, 1241)]),
    ],
)
def test_predicted_pmi_has_the_widths_of_ts_38_212(combination, k0, pmi_bits):
    for intervals, by_rank in zip((1, 2, 4, 8), [*pmi_bits, np.add(pmi_bits[2], (1, 2))], strict=True):
        for rank, bits in enumerate(by_rank, 1):
            codec = make_codec("etype2-doppler", PANEL, 13, rank=rank, combination=combination, intervals=intervals)
            assert (codec.pmi_bits, codec.num_bits) == (bits, bits + lg(rank * k0 * min(intervals, 2)))


@pytest.mark.parametrize(
    ("rows", "columns", "subbands", "rank", "combination", "intervals", "sizes"),  # sizes are L, M_υ and K0
    [
        (2, 8, 13, 1, 2, 4, (2, 4, 16)),
        (2, 8, 13, 2, 6, 4, (4, 4, 48)),
        (4, 4, 13, 1, 9, 8, (6, 4, 72)),
        (1, 2, 13, 4, 1, 2, (2, 1, 4)),
        (2, 4, 17, 3, 3, 8, (4, 3, 20)),
        (2, 4, 17, 3, 4, 2, (4, 5, 20)),
        (2, 8, 26, 1, 7, 2, (4, 7, 56)),
        (2, 3, 37, 4, 7, 4, (4, 5, 80)),
        (2, 8, 13, 4, 5, 1, (4, 4, 16)),
        (4, 16, 13, 2, 8, 4, (6, 4, 48)),
    ],
)
def test_predicted_pmi_reads_as_the_standard_says(rows, columns, subbands, rank, combination, intervals, sizes):
    options = {"rank": rank, "combination": combination, "intervals": intervals}
    codec = make_codec("etype2-doppler", Panel(rows, columns, 2), subbands, **options)
    check_against_the_standard(codec, sizes, np.random.default_rng(combination))


def test_one_interval_is_the_report_of_release_16():
    target = np.random.default_rng(0).normal(size=(4, 2, 32, 13, 2)) @ [1, 1j]
    predicted = make_codec("etype2-doppler", PANEL, 13, rank=2, combination=7, intervals=1)
    assert np.array_equal(
        predicted.encode(target), make_codec("etype2", PANEL, 13, rank=2, combination=6).encode(target)
    )


@pytest.mark.parametrize(("intervals", "rank", "subbands"), [(2, 1, 13), (4, 2, 13), (8, 1, 26), (8, 3, 9)])
def test_the_search_finds_a_predicted_pmi_again_under_any_phases(intervals, rank, subbands):
    rng = np.random.default_rng(intervals)
    codec = make_codec("etype2-doppler", PANEL, subbands, rank=rank, combination=3, intervals=intervals)
    w = codec.decode(codec.encode(rng.normal(size=(16, rank, 32, intervals * subbands, 2)) @ [1, 1j]))
    w = w * np.exp(2j * np.pi * rng.random((16, rank, 1, intervals * subbands)))
    assert sgcs(codec.decode(codec.encode(w)), w).mean() > 0.97


@pytest.mark.parametrize("doppler", range(1, 8))
def test_two_paths_on_the_grid_give_their_delay_and_doppler_apart(doppler):
    s, t = np.divmod(np.arange(8 * 13), 13)
    beams = PANEL.beam_matrix().conj()[[2, 22], :, None]
    w = (beams[0] + 0.5 * beams[1] * np.exp(2j * np.pi * (3 * t / 13 + doppler * s / 8)))[None, None]
    codec = make_codec("etype2-doppler", PANEL, 13, combination=1, intervals=8)
    bits = codec.encode(w * np.exp(1j * np.arange(8 * 13) ** 2))
    pmi = codec.pmi(bits)
    assert sgcs(codec.decode(bits), w) > 0.9999
    assert (pmi.delays.tolist(), pmi.doppler.item()) == ([[[0, 3]]], doppler)


@pytest.mark.parametrize(
    ("panel", "subbands", "options", "message"),
    [
        (PANEL, 13, {"intervals": 3}, "intervals = 1, 2, 4 or 8"),
        (PANEL, 13, {"combination": 10}, "8 or 9, not 10"),
        (Panel(3, 4, 2), 13, {"combination": 8}, "or 7 on 24 ports"),
        (Panel(1, 2, 2), 13, {"combination": 3}, "1 or 2 on 4 ports"),
        (PANEL, 13, {"combination": 8, "rank": 3}, "rank = 1 or 2 in combination 8"),
        (Panel(4, 16, 2), 26, {"combination": 9}, "precoders_per_subband = 1 in combination 9"),
        (PANEL, 52, {}, "1 to 38 subbands"),
    ],
)
def test_predicted_pmi_refuses_what_the_standard_bars(panel, subbands, options, message):
    with pytest.raises(CsiloopError, match=f"etype2-doppler .*{message}"):
        make_codec("etype2-doppler", panel, subbands, **options)
