"""The parts of the entropy codecs, against closed forms and exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from csiloop.components.feedback.entropy import context_model, quantizer, refiner
from csiloop.components.feedback.entropy.arithmetic_coder import UNKNOWN, reader, writer, written
from csiloop.components.feedback.entropy.beam_delay_frames import Frames
from csiloop.components.feedback.entropy.quantizer import BIT, TOTAL
from csiloop.components.feedback.entropy.scan_order import STATIC_FEATURES, coordinates, make_scan
from csiloop.components.feedback.entropy.stream import Received, code_headers, read_points

SHAPES = [(1, 2, 8, 2, 13), (3, 1, 5, 3, 4), (1, 1, 1, 1, 1), (2, 2, 1, 4, 2)]


def test_every_ring_can_be_sent_and_no_cost_is_understated():
    table = quantizer.tables()
    sizes = np.diff(table.ring_edges)
    assert sizes.min() >= 1
    assert (sizes.sum(axis=1) == TOTAL).all()
    exact = -np.log2(sizes / TOTAL / (quantizer.SPOKES_PER_RING * np.arange(1, quantizer.LAST_RING + 1)))
    assert np.ptp(table.ring_cost[:, 1:] / BIT - exact) < 2e-3
    assert (table.ring_cost[:, 1:] / BIT > exact).all()
    kraft = 2.0 ** (-table.zero_cost / BIT) + 2.0 ** (-table.other_cost / BIT)
    assert ((kraft > 0.999) & (kraft < 1)).all()


def coded(coder, edges, message):
    """Writes the symbols of one stream, or reads those that are unknown."""
    symbols = np.array([message])
    code_headers(coder, edges[None], symbols)
    return list(symbols[0])


@pytest.mark.parametrize("seed", range(10))
def test_a_stream_is_the_lowest_in_the_interval_that_exact_fractions_give(seed):
    rng = np.random.default_rng(seed)
    cuts = np.sort(rng.integers(1, TOTAL, (40, 6)))
    edges = np.pad(cuts, ((0, 0), (1, 1)), constant_values=((0, 0), (0, TOTAL)))
    # A run of the first or the last symbol puts the stream right beside an edge.
    message = [*rng.integers(7, size=20), *[6 * (seed % 2)] * 20]
    low, width = Fraction(0), Fraction(1)
    for law, symbol in zip(edges.tolist(), message, strict=True):
        low, width = low + width * law[symbol] / TOTAL, width * (law[symbol + 1] - law[symbol]) / TOTAL
    length = int(1 / width).bit_length()
    coded(coder := writer(1, length), edges, message)
    bits = written(coder, length)
    assert int("".join(map(str, bits[0])), 2) == math.ceil(low * 2**length)
    assert coded(reader(bits), edges, [UNKNOWN] * 40) == message


@pytest.mark.parametrize("shape", SHAPES)
def test_a_coefficient_is_predicted_from_earlier_ones_along_one_axis(shape):
    length = min(np.prod(shape), 150)
    scan = make_scan(shape, length)
    assert scan.order[0] == 0
    assert len(set(scan.order)) == length
    assert (scan.neighbours < np.arange(length)[:, None]).all()
    where = coordinates(shape)[:, scan.order]
    position, link = np.nonzero(scan.neighbours >= 0)
    assert ((where[:, position] != where[:, scan.neighbours[position, link]]).sum(axis=0) == 1).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_every_frame_is_unitary(shape):
    rng, frames = np.random.default_rng(0), Frames(shape, (4, 8, 4))
    reports = (rng.standard_normal((6, *shape, 2)) @ [1, 1j]).astype(np.complex64)
    chosen = rng.integers(frames.sizes, size=(6, 4))
    taps = frames.to_taps(frames.to_beams(reports, chosen[:, None]))[:, 0]
    assert frames.to_beams(reports, chosen[:, None], as_taps=True)[:, 0] == pytest.approx(taps, abs=1e-5)
    assert np.linalg.norm(taps) == pytest.approx(np.linalg.norm(reports), rel=1e-5)
    assert frames.to_reports(taps, chosen).reshape(reports.shape) == pytest.approx(reports, abs=1e-5)


def test_one_path_between_the_beams_lands_on_the_first_coefficient():
    frames = Frames((1, 2, 8, 2, 13), (4, 8, 4))
    column, row, delay = (
        np.exp(2j * np.pi * turn * np.arange(n)) for turn, n in ((5 / 32, 8), (-3 / 16, 2), (-7 / 52, 13))
    )
    path = np.einsum("p,c,r,f->pcrf", [1, 1j], column, row, delay)[None, None].astype(np.complex64)
    chosen = frames.near_strongest(path, np.zeros((1, 4), int))[:, 0]
    assert list(chosen[0, 1:]) == [5, 13, 7]
    assert abs(frames.to_taps(frames.to_beams(path, chosen[:, None])).flat[0]) == pytest.approx(
        np.linalg.norm(path), rel=1e-5
    )


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_the_network_is_exact_so_the_order_of_its_sums_cannot_matter(scale):
    rng, scan, outputs = np.random.default_rng(0), make_scan(SHAPES[0], 416), context_model.OUTPUTS
    shapes = [(STATIC_FEATURES, 64), (context_model.FEATURES, 64), 64, (64, 64), 64, (64, outputs), outputs]
    weights = [np.float32(scale * rng.standard_normal(shape) / 8) for shape in shapes]
    bits = rng.integers(2, size=(11, 900))

    def received(weights):
        into = Received.zeros(11, 416)
        model = context_model.context_model(weights, scan)
        read_points(reader(bits), model, 0, np.full(11, 900 * BIT), np.zeros(11), into, quantizer.tables())
        return into.values

    first, second = rng.permutation(64), rng.permutation(64)
    static, kernel, bias, middle, middle_bias, last, last_bias = weights
    shuffled = [static[:, first], kernel[:, first], bias[first], middle[first][:, second], middle_bias[second]]
    assert np.count_nonzero(received(weights)) > 100
    assert np.array_equal(received([*shuffled, last[second], last_bias]), received(weights))


@pytest.mark.parametrize("axis", range(5))
def test_the_other_slices_of_a_report_of_rank_one_foretell_a_coefficient(axis):
    rng, shape = np.random.default_rng(axis), (2, 2, 4, 3, 5)
    scan, grid = make_scan(shape, math.prod(shape)), np.float32(20)
    for size in shape:
        grid = np.multiply.outer(grid, np.exp(2j * np.pi * rng.random(size)).astype(np.complex64))
    values = scan.gather(grid[None])
    hints = refiner.refiner_inputs(Received.zeros(*values.shape)._replace(values=values), refiner.refiner_places(scan))[
        1
    ]
    assert hints[..., 2 + axis] == pytest.approx(values / 20, abs=0.01)
