"""Every codeword of the Type I single-panel codebook (TS 38.214 5.2.2.2.1), and the UE's search among them."""

from functools import reduce

import numpy as np

from ...core import flops
from ...core.arrays import adjoint, power
from ...core.geometry import Panel
from .beams import as_reals, dft_beams, first_best, oversampling

# The UE knows eigenvectors but no eigenvalues here, so it ranks codewords of several layers on a nominal channel.
NOMINAL_SNR_DB = 15
NOMINAL_DROP_PER_LAYER_DB = 2
# How many values of i1 are scored in full, by rank.
SHORTLIST = {2: 16, 3: 64, 4: 64}


def codewords(panel: Panel, rank: int, mode: int) -> np.ndarray:
    """Tables 5.2.2.2.1-1 and -5 to -8 with unit columns, [i11, i12, i13, i2, layer, port]."""
    columns, rows = panel.columns, panel.rows
    if rank > 2 and panel.ports >= 16:
        # Each polarisation is split into two halves, which share a wider beam and differ by the phase θ.
        across, down, theta, phi = np.ix_(*map(np.arange, (2 * columns, rows * oversampling(rows), 4, 2)))
        beam = dft_beams(columns // 2, rows, across, down)
        turn = np.exp(0.25j * np.pi * theta)[..., None] * beam
        beams = [np.concatenate(np.broadcast_arrays(beam, sign * turn), axis=-1) for sign in (1, -1)]
    else:
        # In mode 2, the top two bits of i2 pick one of four neighbouring beams.
        stride = 2 if mode == 2 and rank <= 2 and panel.ports > 2 else 1
        phases, steps = 4 if rank == 1 else 2, 4 * np.array(_second_beam_steps(columns, rows, rank))
        sides = (max(1, side * oversampling(side) // stride) for side in (columns, rows))
        i11, i12, i13, i2 = np.ix_(*map(np.arange, (*sides, len(steps), phases * stride**2)))
        neighbour, phi = np.divmod(i2, phases)
        down, across = np.divmod(neighbour, 2 if rows > 1 else 4)
        across, down = across + stride * i11, down + stride * i12
        beams = [dft_beams(columns, rows, across + k * steps[i13, 0], down + k * steps[i13, 1]) for k in (0, 1)]
    signs = (1, -1) if rank == 2 else (1, 1, -1, -1)
    layers = [
        np.concatenate(np.broadcast_arrays(beam, sign * 1j ** phi[..., None] * beam), axis=-1)
        for beam, sign in zip((beams * 2)[:rank], signs, strict=False)
    ]
    return (np.stack(layers, axis=-2) / np.sqrt(panel.ports)).astype(np.complex64)


def _second_beam_steps(columns: int, rows: int, rank: int) -> list[tuple[int, int]]:
    """(k1/O1, k2/O2) for each i13: Tables 5.2.2.2.1-3 and -4."""
    if rank == 1:
        return [(0, 0)]
    first = 0 if rank == 2 else 1
    if rows == 1:
        return [(step, 0) for step in range(first, min(columns, first + 4))]
    if rank == 2:
        return [(0, 0), (1, 0), (0, 1), (1, 1) if columns == rows else (2, 0)]
    return [(1, 0), (0, 1), (1, 1), (2, 0)][: columns + 1]


class Type1Table:
    """The codebook of up to 32 ports, as a table. i1 is (i11, i12, i13).

    One layer: the search takes the codeword with the highest SGCS, among all. More: the highest rate behind an MMSE
    receiver, among the values of i1 that gather the most power. Columns are not matched to eigenvectors one by one,
    since the receiver undoes any mixing of the layers.
    """

    i2_shape = ()

    def __init__(self, panel: Panel, rank: int, mode: int, wideband: bool) -> None:
        self._codewords, self._wideband = codewords(panel, rank, mode), wideband
        self.i1_sizes, self.i2_size = self._codewords.shape[:3], self._codewords.shape[3]
        self._conjugates = self._codewords.reshape(-1, self.i2_size, rank, panel.ports).conj()
        if rank > 1:
            columns = self._codewords.reshape(len(self._conjugates), -1, panel.ports).swapaxes(1, 2)
            self._projectors = as_reals(columns @ adjoint(columns), 1)

    def precoders(self, i1: np.ndarray, i2: np.ndarray) -> np.ndarray:
        """i1 [batch, 3] and i2 [batch, subband] -> [batch, layer, port, subband]."""
        return np.ascontiguousarray(np.moveaxis(self._codewords[(*i1.T[..., None], i2)], 1, -1))

    def search(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unit eigenvectors [batch, layer, port, subband] -> i1 [batch, 3] and i2 [batch, subband or 1]."""
        choices, scores = self._similarities(targets) if targets.shape[1] == 1 else self._rates(targets)
        best, i2 = best_codewords(scores, self._wideband)
        return np.stack(np.unravel_index(choices[np.arange(len(targets)), best], self.i1_sizes), axis=1), i2

    def search_flops(self, subbands: int) -> float:
        count, cophases, rank, ports = self._conjugates.shape
        if rank == 1:
            return count * cophases * subbands * (flops.matmul(1, ports, 1) + flops.POWER + 1)
        shortlist = flops.matmul(ports, rank * subbands, ports) + flops.real_matmul(1, 2 * ports**2, count)
        each = flops.matmul(rank, ports, rank) + rate_flops(rank)
        return shortlist + min(count, SHORTLIST[rank]) * cophases * subbands * each

    def _similarities(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every i1, [batch, choice], and the SGCS of each codeword, [batch, choice, i2, subband]."""
        batch, _, ports, subbands = targets.shape
        count = len(self._conjugates)
        inner = self._conjugates.reshape(-1, ports) @ targets[:, 0].swapaxes(0, 1).reshape(ports, -1)
        scores = power(inner).reshape(count, -1, batch, subbands)
        return np.broadcast_to(np.arange(count), (batch, count)), np.moveaxis(scores, 2, 0)

    def _rates(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shortlist of i1, [batch, choice], and the rate of each codeword, [batch, choice, i2, subband]."""
        batch, rank, ports, subbands = targets.shape
        channel = nominal_channel(targets).swapaxes(1, 2).reshape(batch, ports, -1)
        gathered = as_reals(channel @ adjoint(channel), 1) @ self._projectors.T
        choices = np.sort(np.argsort(-gathered)[:, : SHORTLIST[rank]])
        effective = self._conjugates[choices].reshape(batch, -1, ports) @ channel
        effective = np.ascontiguousarray(effective.reshape(-1, rank, rank, subbands).transpose(2, 1, 0, 3))
        return choices, rates(effective).reshape(*choices.shape, -1, subbands)


def nominal_channel(targets: np.ndarray) -> np.ndarray:
    """Unit eigenvectors [batch, layer, port, subband], each at its nominal SNR."""
    gains_db = NOMINAL_SNR_DB - NOMINAL_DROP_PER_LAYER_DB * np.arange(targets.shape[1])
    return targets * (10 ** (gains_db / 20)).astype(np.float32)[:, None, None]


def best_codewords(scores: np.ndarray, wideband: bool) -> tuple[np.ndarray, np.ndarray]:
    """Scores [batch, choice, i2, subband] -> the best choice for the band [batch], and its i2 [batch, subband or 1]."""
    if wideband:
        scores = scores.sum(axis=-1, keepdims=True)
    best = first_best(scores.max(axis=2).sum(axis=-1))
    return best, first_best(scores[np.arange(len(scores)), best], axis=1)


def rates(effective: np.ndarray) -> np.ndarray:
    """The rate behind an MMSE receiver in nats, or for a single eigenvector the power that it gets.

    `effective` is [eigenvector, layer, ...]: the small matrices' axes go first, so that each step is one long loop.
    """
    if len(effective) == 1:
        return power(effective[0, 0])
    layers = np.arange(effective.shape[1])
    return -np.log(_error_covariance(effective)[layers, layers].real).sum(axis=0)


def rates_with(effective: np.ndarray, added: np.ndarray) -> np.ndarray:
    """`rates` with one layer `added` [eigenvector, ...]. The other layers broadcast, so they are inverted only once."""
    if len(added) == 1:
        return power(added[0])
    errors, layers = _error_covariance(effective), np.arange(effective.shape[1])
    overlap = reduce(np.add, (row * new.conj() for row, new in zip(effective, added, strict=True)))
    leak = (errors * overlap).sum(axis=1)
    # The added layer's own error is 1 over this Schur complement.
    complement = 1 + power(added).sum(axis=0) - (overlap.conj() * leak).real.sum(axis=0)
    return np.log(complement / (errors[layers, layers].real + power(leak) / complement).prod(axis=0))


def rate_flops(rank: int) -> float:
    """The real operations of one Gram matrix in `rates`, and of its inverse."""
    return 2 * flops.matmul(rank, rank, rank)


def _error_covariance(effective: np.ndarray) -> np.ndarray:
    """(I + the layers' Gram matrix)⁻¹: [eigenvector, layer, ...] -> [layer, layer, ...]."""
    gram = reduce(np.add, (row[:, None] * row.conj() for row in effective))
    layers = np.arange(len(gram))
    gram[layers, layers] += 1
    # Sweeping every pivot of a positive definite matrix leaves minus its inverse.
    for pivot in layers:
        inverse = 1 / gram[pivot, pivot].real
        column = gram[:, pivot] * inverse
        gram -= column[:, None] * gram[pivot]
        gram[:, pivot], gram[pivot], gram[pivot, pivot] = column, column.conj(), -inverse
    return -gram
