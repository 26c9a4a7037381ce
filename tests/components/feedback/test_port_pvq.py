"""The pyramid vector quantiser against enumeration and closed forms, and the codec against Release 17's codebook."""

from itertools import product
from math import comb

import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, make_codec
from csiloop.components.feedback import pyramid
from csiloop.components.metrics import sgcs

PANEL = Panel(2, 8, 2)


def all_points(size, pulses):
    return [list(x) for x in product(range(-pulses, pulses + 1), repeat=size) if sum(map(abs, x)) == pulses]


def count(size, pulses):
    return sum(2**used * comb(size, used) * comb(pulses - 1, used - 1) for used in range(1, min(size, pulses) + 1))


def port_weights(rng, rank=1):
    """Weights whose power falls by 15 dB from the first port of each half to the last."""
    weights = (rng.normal(size=(64, rank, 32, 1, 2)) @ [1, 1j]) * np.tile(np.geomspace(1, 0.18, 16), 2)[:, None]
    return np.repeat(weights, 13, axis=3)


@pytest.mark.parametrize(("size", "pulses"), [(1, 3), (2, 1), (3, 4), (4, 3)])
def test_every_point_has_its_own_number(size, pulses):
    points = all_points(size, pulses)
    numbers = [pyramid.number_of(point) for point in points]
    assert sorted(numbers) == list(range(len(points)))
    assert [pyramid.point_of(number, size, pulses) for number in numbers] == points


@pytest.mark.parametrize(("size", "bits"), [(16, 40), (64, 115), (128, 400)])
def test_the_pulses_fill_the_bits_and_large_points_come_back(size, bits):
    pulses = pyramid.pulses_for(size, bits)
    assert count(size, pulses) <= 2**bits < count(size, pulses + 1)
    for point in pyramid.nearest(np.random.default_rng(0).laplace(size=(5, size)), np.array(pulses)).tolist():
        assert pyramid.point_of(pyramid.number_of(point), size, pulses) == point


def test_the_search_is_as_good_as_trying_every_point():
    x, points = np.random.default_rng(1).normal(size=(200, 4)), np.array(all_points(4, 5))
    found = pyramid.nearest(x, np.array(5))
    assert (np.abs(found).sum(axis=1) == 5).all()
    best = (x @ points.T / np.linalg.norm(points, axis=1)).max(axis=1)
    assert np.mean((x * found).sum(axis=1) / np.linalg.norm(found, axis=1) / best) > 0.998


@pytest.mark.parametrize(("combination", "rank"), [(1, 1), (2, 1), (4, 1), (2, 2)])
def test_it_beats_the_standards_codebook_at_its_bits(combination, rank):
    v = port_weights(np.random.default_rng(2), rank)
    standard = make_codec("fetype2", PANEL, 13, combination=combination, rank=rank)
    theirs = standard.encode(v)
    ours = make_codec("port-pvq", PANEL, 13, bits=int(standard.sent_bits(theirs).mean()), rank=rank)
    assert ours.num_bits <= standard.sent_bits(theirs).mean()
    assert 1 - sgcs(ours.decode(ours.encode(v)), v).mean() < 0.8 * (1 - sgcs(standard.decode(theirs), v).mean())


@pytest.mark.parametrize("sign", [1, -1])
def test_one_polarisation_is_sent_more_finely_whatever_each_subbands_phase(sign):
    rng = np.random.default_rng(3)
    both = port_weights(rng)
    one = np.concatenate([both[:, :, :16], sign * both[:, :, :16]], axis=2) * np.exp(2j * np.pi * rng.random(13))
    codec = make_codec("port-pvq", PANEL, 13, bits=120)
    errors = [1 - sgcs(codec.decode(codec.encode(v)), v).mean() for v in (one, both)]
    assert errors[0] < errors[1] / 2


def test_too_few_bits_are_refused():
    with pytest.raises(CsiloopError, match="at least 24 bits on 32 ports at rank 2, not 23"):
        make_codec("port-pvq", PANEL, 13, bits=23, rank=2)
