"""The parts of `entropy-track`, against NumPy and closed forms."""

import numpy as np
import pytest

from csiloop.components import Panel
from csiloop.components.feedback.entropy import arithmetic_coder
from csiloop.components.feedback.entropy.quantizer import BIT, tables
from csiloop.components.feedback.tracking import atoms, choices, exact, points
from csiloop.components.feedback.tracking.model import shipped_weights
from csiloop.components.feedback.tracking.position_prior import code_position, kernels, terms


def gaussian(rng, *shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j]


def test_elementary_functions_match_the_maths_library():
    rng = np.random.default_rng(0)
    values, turns = np.exp(rng.uniform(-60, 60, 200)), rng.uniform(-300, 300, 200)
    assert [exact.log2(x) for x in values] == pytest.approx(np.log2(values), abs=1e-7)
    assert [exact.sin_pi(x) for x in turns] == pytest.approx(np.sin(np.pi * turns), abs=1e-12)
    assert [exact.eighth_octaves(n) for n in range(-20, 20)] == pytest.approx(2 ** (np.arange(-20, 20) / 8))


def test_a_layer_is_a_matrix_product_with_a_bias():
    inputs, kernel = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((5, 12), (13, 7)))
    product = inputs @ kernel[:-1] + kernel[-1]
    assert exact.dense(inputs, kernel, False) == pytest.approx(product, abs=1e-5)
    assert exact.dense(inputs, kernel, True) == pytest.approx(np.maximum(product, 0), abs=1e-5)


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_eigenvectors_come_orthonormal_and_strongest_first(size):
    root = gaussian(np.random.default_rng(size), size, 2 * size)
    matrix, vectors = root @ root.conj().T, np.empty((size, size), complex)
    exact.eigenvectors(matrix.copy(), vectors)
    assert vectors.conj() @ vectors.T == pytest.approx(np.eye(size), abs=1e-12)
    powers = np.diag(vectors.conj() @ matrix @ vectors.T).real
    assert powers == pytest.approx(np.linalg.eigvalsh(matrix)[::-1], rel=0.02)


def basis(grid, listed):
    """`upper`, and NumPy's orthonormal basis of the same atoms, [entry, atom]."""
    upper = np.zeros((len(listed), len(listed)))
    atoms.extend(upper, listed, grid.overlaps, 0, len(listed))
    vectors, triangle = np.linalg.qr(grid.channel(listed, np.eye(len(listed))).reshape(len(listed), -1).T)
    return upper, vectors * (triangle.diagonal() / abs(triangle.diagonal()))


@pytest.mark.parametrize("panel", [Panel(2, 4), Panel(1, 5), Panel(3, 1)], ids=str)
def test_the_basis_is_that_of_gram_and_schmidt_before_and_after_an_atom_leaves(panel):
    rng, grid = np.random.default_rng(1), atoms.AtomGrid(panel, 10)
    listed, channel = rng.integers(grid.sizes, size=(7, 3)).astype(np.int32), gaussian(rng, 2, panel.ports, 10)
    upper, vectors = basis(grid, listed)
    expected = vectors.conj().T @ channel.reshape(2, -1).T
    coefficients = atoms.to_coefficients(upper, np.ascontiguousarray(grid.matches(listed, channel).sum(axis=2)))
    assert coefficients == pytest.approx(expected, abs=1e-4)
    projected = grid.channel(listed, atoms.to_gains(upper, coefficients))
    assert pytest.approx(vectors @ expected, abs=1e-4) == projected.reshape(2, -1).T

    kept = coefficients.astype(np.complex64)
    before, loss = np.sum(abs(kept) ** 2), atoms.losses(upper, kept.view(np.float32))[2]
    atoms.remove(upper, kept.view(np.float32), 7, 2)
    smaller, vectors = basis(grid, np.delete(listed, 2, axis=0))
    assert (before - np.sum(abs(kept) ** 2)) / 2 == pytest.approx(loss, abs=1e-4)
    assert upper[:6, :6] == pytest.approx(smaller, abs=1e-9)
    assert kept[:6] == pytest.approx(vectors.conj().T @ channel.reshape(2, -1).T, abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_symbols_fit_into_as_many_bits_as_they_carry(seed):
    rng = np.random.default_rng(seed)
    chances = [rng.dirichlet(np.full(size, 0.3)) + 1e-4 for size in rng.integers(2, 300, 30)]
    symbols = [int(rng.choice([0, len(p) - 1, p.argmax(), rng.integers(len(p))])) for p in chances]
    information = -sum(np.log2(p[symbol] / p.sum()) for p, symbol in zip(chances, symbols, strict=True))
    writer = arithmetic_coder.writer(bits := int(information + 1.05))
    for p, symbol in zip(chances, symbols, strict=True):
        choices.choice(writer, p, symbol)
    assert 0 <= writer[arithmetic_coder.LEFT] < 1.1 * BIT
    reader = arithmetic_coder.reader(arithmetic_coder.written(writer, bits))
    assert [choices.choice(reader, p, arithmetic_coder.UNKNOWN) for p in chances] == symbols


def test_a_position_costs_what_the_mixture_says_and_is_read_back():
    sizes, parameters = (32, 16, 80), shipped_weights().position
    listed = np.random.default_rng(0).integers(sizes, size=(6, 3)).astype(np.int32)
    table, writer = kernels(parameters, sizes), arithmetic_coder.writer(60)
    code_position(writer, table, sizes, listed)
    kinds, centres, weights = terms(listed[:-1])
    chance = weights @ table[kinds[:, None], range(3), (listed[-1] - centres) % sizes].prod(axis=1)
    assert 60 - writer[arithmetic_coder.LEFT] / BIT == pytest.approx(
        np.log2(weights @ parameters[kinds, 0] / chance), 1e-3
    )
    read = listed.copy()
    read[-1] = arithmetic_coder.UNKNOWN
    code_position(arithmetic_coder.reader(arithmetic_coder.written(writer, 60)), table, sizes, read)
    assert np.array_equal(read, listed)


def test_points_on_a_gaussian_source_come_nearer_to_shannon_s_bound_than_a_scalar_quantiser():
    """At 4 bits for each complex number. An entropy-coded scalar quantiser is πe/6, or 1.53 dB, away."""
    count, bits = 500, 2000
    targets, laws = gaussian(np.random.default_rng(0), count) * 1.02, np.zeros((count, points.LAW), np.float32)
    laws[:, points.ODDS], laws[:, points.SPREAD] = 2.4, 1.1
    chosen, error, _ = points.search(targets, laws, 0.0, bits * BIT, 32, tables())
    writer = arithmetic_coder.writer(bits)
    values = points.code_points(writer, laws, 0.0, chosen, False, tables())[0]
    reader = arithmetic_coder.reader(arithmetic_coder.written(writer, bits))
    assert np.array_equal(points.code_points(reader, laws, 0.0, np.zeros_like(chosen), True, tables())[0], values)
    assert np.sum(abs(values - targets) ** 2) == pytest.approx(error, rel=1e-3)
    assert 0 < 10 * np.log10(error / np.sum(abs(targets) ** 2) * 2 ** (bits / count)) < 1.45
