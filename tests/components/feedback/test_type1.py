import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, make_codec
from csiloop.components.feedback.nr.beams import LARGE_LAYOUTS, LAYOUTS
from csiloop.components.feedback.nr.type1_codebook import codewords, rates_with
from csiloop.components.metrics import sgcs

PANEL = Panel(2, 8, 2)


def decoded(panel, text, subbands=1, **options):
    """[subband, layer, port], with entries of modulus 1."""
    bits = np.array([[int(bit) for bit in text.replace(" ", "")]])
    return np.moveaxis(make_codec("type1", panel, subbands, **options).decode(bits)[0], -1, 0) * panel.ports**0.5


def v(panel, across, down):
    u = np.exp(2j * np.pi * down * np.arange(panel.rows) / (4 * panel.rows))
    return np.kron(np.exp(2j * np.pi * across * np.arange(panel.columns) / (4 * panel.columns)), u)


@pytest.mark.parametrize(
    ("rows", "columns", "options", "bits"),
    [
        (2, 8, {}, 34),
        (2, 8, {"rank": 2}, 23),
        (2, 8, {"mode": 2}, 58),
        (2, 8, {"rank": 2, "mode": 2}, 47),
        (2, 8, {"wideband": True}, 10),
        (2, 8, {"rank": 2, "wideband": True}, 11),
        (2, 8, {"rank": 3, "mode": 2}, 4 + 3 + 2 + 13),
        (1, 6, {"mode": 2}, 4 + 4 * 13),
        (1, 4, {"rank": 4}, 4 + 2 + 13),
        (1, 2, {"rank": 2}, 3 + 1 + 13),
        (1, 2, {"rank": 3}, 3 + 13),
        (1, 1, {}, 26),
        (1, 1, {"rank": 2, "wideband": True}, 1),
    ],
)
def test_widths_are_those_of_ts_38_212(rows, columns, options, bits):
    assert make_codec("type1", Panel(rows, columns, 2), 13, **options).num_bits == bits


def test_two_ports():
    panel = Panel(1, 1, 2)
    assert np.allclose(decoded(panel, "00 10 01 11", 4)[:, 0], [[1, 1], [1, 1j], [1, -1], [1, -1j]])
    assert np.allclose(decoded(panel, "0 1", 2, rank=2), [[[1, 1], [1, -1]], [[1, 1j], [1, -1j]]])


def test_mode_2_picks_a_neighbour_in_each_subband():
    w = decoded(PANEL, "0011 01 0110 1001", 2, mode=2)[:, 0]
    assert np.allclose(w, [np.kron([1, -1], v(PANEL, 7, 2)), np.kron([1, 1j], v(PANEL, 6, 3))], atol=1e-6)
    line = Panel(1, 4, 2)
    w = decoded(line, "010 11 111", rank=2, mode=2)[0]
    assert np.allclose(w, [np.kron([1, 1j], v(line, 7, 0)), np.kron([1, -1j], v(line, 19, 0))], atol=1e-6)


@pytest.mark.parametrize(
    ("panel", "text", "second"), [(PANEL, "00101 011", (13, 3)), (Panel(4, 4, 2), "0101 0011", (9, 7))]
)
def test_rank_2_offsets_depend_on_the_panel(panel, text, second):
    w = decoded(panel, text + " 11 1", rank=2)[0]
    assert np.allclose(w, [np.kron([1, 1j], v(panel, 5, 3)), np.kron([1, -1j], v(panel, *second))], atol=1e-6)


def test_rank_4_below_and_from_16_ports():
    small = Panel(2, 3, 2)
    a, b = v(small, 2, 1), v(small, 6, 5)
    want = [np.kron([1, phi], beam) for phi, beam in ((1j, a), (1j, b), (-1j, a), (-1j, b))]
    assert np.allclose(decoded(small, "0010 001 10 1", rank=4)[0], want, atol=1e-6)
    half = np.kron(np.exp(4j * np.pi * 5 * np.arange(4) / 32), np.exp(2j * np.pi * 3 * np.arange(2) / 8))
    t, p = np.exp(0.75j * np.pi), 1j
    want = np.kron([[1, t, p, p * t], [1, -t, p, -p * t], [1, t, -p, -p * t], [1, -t, -p, p * t]], half)
    assert np.allclose(decoded(PANEL, "0101 011 11 1", rank=4)[0], want, atol=1e-6)
    assert np.allclose(decoded(PANEL, "0101 011 11 1", rank=3)[0], want[:3], atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "rows", "rank", "mode"),
    [(*layout, *options) for layout in LAYOUTS for options in [(1, 2), (2, 1), (2, 2), (3, 1), (4, 1)]]
    + [(*layout, rank, "A") for layout in LARGE_LAYOUTS for rank in (1, 2, 3, 4)],
)
def test_any_bits_give_orthonormal_layers_whose_space_the_search_finds_again(columns, rows, rank, mode):
    codec = make_codec("type1", Panel(rows, columns, 2), 3, rank=rank, mode=mode)
    w = codec.decode(np.random.default_rng(0).integers(0, 2, (8, codec.num_bits)))
    assert np.allclose(np.einsum("blps,bmps->bslm", w.conj(), w), np.eye(rank), atol=1e-5)
    overlap = np.einsum("blps,bmps->bslm", w.conj(), codec.decode(codec.encode(w)))
    assert np.allclose((abs(overlap) ** 2).sum(axis=(2, 3)), rank, atol=1e-4)


@pytest.mark.parametrize("wideband", [False, True])
def test_rank_1_search_is_exhaustive(wideband):
    target = np.random.default_rng(1).normal(size=(6, 1, 32, 5, 2)) @ [1, 1j]
    target /= np.linalg.norm(target, axis=2, keepdims=True)
    scores = abs(np.einsum("inp,bps->bins", codewords(PANEL, 1, 1).reshape(-1, 4, 32).conj(), target[:, 0])) ** 2
    best = scores.mean(axis=3).max(axis=(1, 2)) if wideband else scores.max(axis=2).mean(axis=2).max(axis=1)
    codec = make_codec("type1", PANEL, 5, wideband=wideband)
    assert np.allclose(sgcs(codec.decode(codec.encode(target)), target), best, atol=1e-5)


def mmse_rate(seen):
    errors = np.linalg.inv(np.eye(seen.shape[-1]) + seen.conj().swapaxes(-1, -2) @ seen)
    return -np.log2(np.diagonal(errors, axis1=-1, axis2=-2).real).sum(axis=-1)


@pytest.mark.parametrize("layers", [1, 2, 4])
def test_adding_a_layer_gives_the_rate_of_all_layers(layers):
    seen = np.random.default_rng(layers).normal(size=(4, layers, 9, 2)) @ [3, 3j]
    assert np.allclose(rates_with(seen[:, :-1], seen[:, -1]) / np.log(2), mmse_rate(np.moveaxis(seen, -1, 0)))


def test_rank_2_search_maximises_the_mmse_rate_on_its_nominal_channel():
    panel = Panel(1, 2, 2)
    eigenvectors = np.linalg.qr(np.random.default_rng(2).normal(size=(20, 4, 2, 2)) @ [1, 1j])[0].swapaxes(1, 2)
    channel = eigenvectors.conj() * 10 ** (np.array([[15], [13]]) / 20)

    def rate(layers):
        return mmse_rate(channel @ layers.swapaxes(-1, -2))

    codec = make_codec("type1", panel, 1, rank=2)
    chosen = codec.decode(codec.encode(eigenvectors[..., None]))[..., 0]
    assert np.allclose(rate(chosen), rate(codewords(panel, 2, 1).reshape(-1, 1, 2, 4)).max(axis=0), atol=1e-3)


@pytest.mark.parametrize(
    ("panel", "options", "message"),
    [
        (Panel(4, 8), {}, "two polarizations"),
        (Panel(8, 2, 2), {}, "not a 8x2x2 panel"),
        (Panel(1, 1, 2), {"rank": 3}, "rank = 1 or 2 on 2 ports"),
        (PANEL, {"mode": 3}, 'mode = 1, 2, "A" or "B"'),
        (PANEL, {"mode": "A"}, "mode = 1 or 2 on 32 ports"),
        (Panel(4, 8, 2), {"mode": 1}, 'mode = "A" or "B" on 64 ports'),
        (PANEL, {"wideband": "false"}, "true or false"),
    ],
)
def test_refuses_what_the_standard_lacks(panel, options, message):
    with pytest.raises(CsiloopError, match=message):
        make_codec("type1", panel, 13, **options)


@pytest.mark.parametrize(("columns", "rows"), LARGE_LAYOUTS)
def test_release_19_has_the_widths_of_ts_38_212(columns, rows):
    # Wideband and 13 subbands, at ranks 1 to 4.
    bits = {"A": [(11, 35), *[(12, 24)] * 3], "B": [(11, 35), (18, 66), (25, 97), (32, 128)]}
    if columns * rows == 64:
        bits = {"A": [(12, 36), *[(13, 25)] * 3], "B": [(12, 36), (20, 68), (28, 100), (36, 132)]}
    panel = Panel(rows, columns, 2)
    for mode, by_rank in bits.items():
        for rank, pair in enumerate(by_rank, 1):
            codecs = (make_codec("type1", panel, 13, rank=rank, mode=mode, wideband=wide) for wide in (True, False))
            assert tuple(codec.num_bits for codec in codecs) == pair
    assert (make_codec("type1", panel, 13).mode, make_codec("type1", panel, 13, mode="b").mode) == ("A", "B")


@pytest.mark.parametrize(
    ("i13", "at_rank_2", "above"), [(0, (0, 0), (4, 0)), (1, (4, 0), (0, 4)), (2, (0, 4), (4, 4)), (3, (8, 0), (8, 0))]
)
def test_mode_a_has_the_same_offsets_on_a_square_panel_and_no_half_panels(i13, at_rank_2, above):
    panel, text = Panel(8, 8, 2), f"11110 00011 {i13:02b} 1"
    first = v(panel, 30, 3)
    second = v(panel, 30 + at_rank_2[0], 3 + at_rank_2[1])
    assert np.allclose(decoded(panel, text, rank=2)[0], [np.kron([1, 1j], first), np.kron([1, -1j], second)], atol=1e-5)
    second = v(panel, 30 + above[0], 3 + above[1])
    want = [np.kron([1, phi], beam) for phi, beam in ((1j, first), (1j, second), (-1j, first), (-1j, second))]
    for rank in (3, 4):
        assert np.allclose(decoded(panel, text, rank=rank)[0], want[:rank], atol=1e-5)


def test_mode_b_counts_each_layer_s_beam_from_the_end():
    panel = Panel(3, 8, 2)
    # q = (1, 2); n = 23 − 4 and 23 − 23; then both co-phases of subbands 0, 2 and 1.
    w = decoded(panel, "01 10 00100 10111 00 01 10 11 01 00", 3, rank=2, mode="B")
    beams = v(panel, 4 * 3 + 1, 4 * 2 + 2), v(panel, 1, 2)
    want = [
        [np.kron([1, 1j**c], beam) for c, beam in zip(pair, beams, strict=True)] for pair in [(0, 1), (1, 0), (2, 3)]
    ]
    assert np.allclose(w, want, atol=1e-5)


def three_paths(panel, rank, subbands):
    """Eigenvectors of channels with a few paths from any direction, [batch, layer, port, subband]."""
    rng = np.random.default_rng(rank)
    paths = np.array([[v(panel, *rng.uniform(0, 64, 2)) for _ in range(3)] for _ in range(12)])
    channel = np.einsum("bke,bskqr->bsqer", paths, rng.normal(size=(12, subbands, 3, 2, 4, 2)) @ [1, 1j])
    return np.linalg.svd(channel.reshape(12, subbands, -1, 4), full_matrices=False)[0][..., :rank].transpose(0, 3, 2, 1)


@pytest.mark.parametrize("wideband", [False, True])
@pytest.mark.parametrize("mode", ["A", "B"])
def test_release_19_finds_the_best_codeword_of_rank_1(mode, wideband):
    panel = Panel(4, 6, 2)
    target = three_paths(panel, 1, 5)
    every = np.array([[np.kron([1, 1j**c], v(panel, *beam)) for c in range(4)] for beam in np.ndindex(24, 16)])
    scores = abs(np.einsum("inp,bps->bins", every.conj(), target[:, 0])) ** 2 / panel.ports
    best = scores.mean(axis=3).max(axis=(1, 2)) if wideband else scores.max(axis=2).mean(axis=2).max(axis=1)
    codec = make_codec("type1", panel, 5, mode=mode, wideband=wideband)
    assert np.allclose(sgcs(codec.decode(codec.encode(target)), target), best, atol=1e-5)


@pytest.mark.parametrize("wideband", [False, True])
@pytest.mark.parametrize("rank", [2, 3, 4])
def test_mode_b_sends_orthonormal_layers_and_gains_on_mode_a(rank, wideband):
    panel = Panel(4, 16, 2)
    target = three_paths(panel, rank, 5)
    a, b = (make_codec("type1", panel, 5, rank=rank, mode=mode, wideband=wideband) for mode in "AB")

    def seen(codec, target):
        w = codec.decode(codec.encode(target))
        assert np.allclose(np.einsum("blps,bmps->bslm", w.conj(), w), np.eye(rank), atol=1e-5)
        return np.einsum("beps,blps->bsel", target.conj(), w)

    gains = 10 ** ((15 - 2 * np.arange(rank)[:, None]) / 20)
    assert mmse_rate(gains * seen(b, target)).mean() > mmse_rate(gains * seen(a, target)).mean()
    # Mode B holds every codeword of mode A.
    assert np.allclose((abs(seen(b, a.decode(a.encode(target)))) ** 2).sum(axis=(2, 3)), rank, atol=1e-4)
    assert not seen(b, 0 * target).any()
