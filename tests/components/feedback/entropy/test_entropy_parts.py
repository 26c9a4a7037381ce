"""The parts of the entropy codecs, against closed forms and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from csiloop.components.feedback.entropy import context_model, quantizer
from csiloop.components.feedback.entropy.arithmetic_coder import Interval
from csiloop.components.feedback.entropy.beam_delay_frames import Frames
from csiloop.components.feedback.entropy.quantizer import BIT, TOTAL
from csiloop.components.feedback.entropy.scan_order import STATIC_FEATURES, coordinates, make_scan

SHAPES = [(1, 2, 8, 2, 13), (3, 1, 5, 3, 4), (1, 1, 1, 1, 1), (2, 2, 1, 4, 2)]


def test_every_ring_can_be_sent_and_no_cost_is_understated():
    table = quantizer.tables()
    sizes = np.diff(table.ring_edges)
    assert sizes.min() >= 1
    assert (sizes.sum(axis=1) == TOTAL).all()
    exact = -np.log2(sizes / TOTAL / (quantizer.SPOKES_PER_RING * np.arange(1, quantizer.LAST_RING + 1)))
    assert np.ptp(table.point_cost[:, 1:] / BIT - exact) < 2e-3
    assert (table.point_cost[:, 1:] / BIT > exact).all()
    kraft = 2.0 ** (-table.zero_cost / BIT) + 2.0 ** (-table.other_cost / BIT)
    assert ((kraft > 0.999) & (kraft < 1)).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_message_takes_no_more_than_its_information_rounded_up(seed):
    rng, row = np.random.default_rng(seed), np.arange(1)
    cuts = np.sort(rng.integers(1, TOTAL, (40, 6)))
    edges = np.pad(cuts, ((0, 0), (1, 1)), constant_values=((0, 0), (0, TOTAL)))
    message = rng.integers(7, size=40)
    probability = np.prod([Fraction(int(size), TOTAL) for size in np.diff(edges)[np.arange(40), message]])
    writer = Interval(np.zeros((1, int(1 / probability).bit_length()), np.uint8))
    for law, symbol in enumerate(message):
        writer.choice(row, quantizer.stacked(edges), row + law, row + symbol)
    reader = Interval(writer.written())
    assert [reader.choice(row, quantizer.stacked(edges), row + law, None)[0] for law in range(40)] == list(message)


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
    taps = frames.to_taps(frames.to_beams(reports, chosen))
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
    assert abs(frames.to_taps(frames.to_beams(path, chosen)).flat[0]) == pytest.approx(np.linalg.norm(path), rel=1e-5)


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_the_network_is_exact_so_the_order_of_its_sums_cannot_matter(scale):
    rng, scan = np.random.default_rng(0), make_scan(SHAPES[0], 416)
    shapes = [
        (STATIC_FEATURES, 64),
        (context_model.FEATURES, 64),
        64,
        (64, 64),
        64,
        (64, context_model.OUTPUTS),
        context_model.OUTPUTS,
    ]
    weights = [np.float32(scale * rng.standard_normal(shape) / 8) for shape in shapes]
    features = rng.integers(-20, 200, (context_model.FEATURES, 300)).astype(np.float32)
    outputs = context_model.ExactNetwork(weights, scan)(77, features)

    inputs, first, second = rng.permutation(context_model.FEATURES), rng.permutation(64), rng.permutation(64)
    static, kernel, bias, middle, middle_bias, last, last_bias = weights
    shuffled = [static[:, first], kernel[inputs][:, first], bias[first], middle[first][:, second], middle_bias[second]]
    network = context_model.ExactNetwork([*shuffled, last[second], last_bias], scan)
    assert np.array_equal(network(77, features[inputs]), outputs)
    assert np.array_equal(network(77, features[inputs, 5:6]), outputs[:, 5:6])
