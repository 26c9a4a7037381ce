"""Type I on the 48, 64 and 128 ports of Release 19 (TS 38.214 5.2.2.2.1a), and the UE's search.

Every column is [v; jᶜ·v] for a DFT beam v. These codebooks are too large to list, so each search scores only the beams
that gather the most power.
"""

import numpy as np

from ...core import flops
from ...core.geometry import Panel
from .beams import BeamPowers, BeamSelection, by_element, dft_beams, first_best
from .type1_codebook import best_codewords, nominal_channel, rate_flops, rates, rates_with

_COPHASES = np.array([1, 1j, -1, -1j], np.complex64)
# Mode A scores this many values of i1. Mode B chooses each layer among so many beams of so many rotations.
SHORTLIST = 24
BEAMS, ROTATIONS = 4, 3
# (k1/O1, k2/O2) for each i13, by rank: Table 5.2.2.2.1a-3.
_STEPS = {1: [(0, 0)], 2: [(0, 0), (1, 0), (0, 1), (2, 0)]} | dict.fromkeys((3, 4), ((1, 0), (0, 1), (1, 1), (2, 0)))


class ModeA:
    """One beam, or two at a set distance, and one co-phase for all layers. i1 is (i11, i12, i13)."""

    i2_shape = ()

    def __init__(self, panel: Panel, rank: int, wideband: bool) -> None:
        self._rank, self._wideband = rank, wideband
        sides, steps = (4 * panel.columns, 4 * panel.rows), 4 * np.array(_STEPS[rank])
        self.i1_sizes, self.i2_size = (*sides, len(steps)), 4 if rank == 1 else 2
        beams = dft_beams(panel.columns, panel.rows, *np.indices(sides).reshape(2, -1))
        self._beams = (beams / np.sqrt(panel.ports)).astype(np.complex64)
        self._powers = BeamPowers(panel, self._beams)
        across, down, i13, second = np.ix_(*(np.arange(size) for size in self.i1_sizes), np.arange(rank) % 2)
        places = across + second * steps[i13, 0], down + second * steps[i13, 1]
        self._layer_beams = np.ravel_multi_index(places, sides, mode="wrap").reshape(-1, rank)  # [i1, layer]
        half_turns = np.array((0, 1) if rank == 2 else (0, 0, 1, 1)[:rank])
        self._cophases = _COPHASES[np.arange(self.i2_size)[:, None] + 2 * half_turns]  # [i2, layer]

    def precoders(self, i1: np.ndarray, i2: np.ndarray) -> np.ndarray:
        """i1 [batch, 3] and i2 [batch, subband] -> [batch, layer, port, subband]."""
        beams = self._layer_beams[np.ravel_multi_index(tuple(i1.T), self.i1_sizes)]
        return _columns(self._beams[beams], self._cophases[i2])

    def search(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unit eigenvectors [batch, layer, port, subband] -> i1 [batch, 3] and i2 [batch, subband or 1]."""
        batch, rank, _, subbands = targets.shape
        halves, pairs = by_element(nominal_channel(targets)), self._layer_beams[:, :2]
        gathered = self._powers(halves)[:, pairs].sum(axis=-1)
        choices = np.sort(np.argpartition(-gathered, SHORTLIST)[:, :SHORTLIST])
        seen = self._beams.conj()[pairs[choices].reshape(batch, -1)] @ halves
        # [polarisation, eigenvector, layer, batch, choice, 1, subband]
        seen = seen.reshape(batch, SHORTLIST, -1, rank, 2, 1, subbands).transpose(4, 3, 2, 0, 1, 5, 6)
        seen = seen.take(np.arange(rank) % 2, axis=2)
        scores = rates(seen[0] + seen[1] * self._cophases.T.conj()[:, None, None, :, None])
        best, i2 = best_codewords(scores, self._wideband)
        return np.stack(np.unravel_index(choices[np.arange(batch), best], self.i1_sizes), axis=1), i2

    def search_flops(self, subbands: int) -> float:
        rank, elements, halves = self._rank, self._beams.shape[1], 2 * self._rank * subbands
        seeing = self._powers.flops(elements, halves) + flops.matmul(SHORTLIST * min(rank, 2), elements, halves)
        return seeing + SHORTLIST * self.i2_size * subbands * (flops.matmul(rank, 1, rank) + rate_flops(rank))


class ModeB:
    """Each layer has its own beam of one rotation, and its own co-phase. i1 is i11, then each layer's i12."""

    i2_size = 4

    def __init__(self, panel: Panel, rank: int, wideband: bool) -> None:
        self._rank, self._wideband = rank, wideband
        self._selection = BeamSelection(panel, BEAMS)
        self._rotations = self._selection.rotations if rank == 1 else ROTATIONS
        self.i1_sizes, self.i2_shape = (self._selection.rotations, *[self._selection.elements] * rank), (rank,)

    def precoders(self, i1: np.ndarray, i2: np.ndarray) -> np.ndarray:
        """i1 [batch, 1 + layer] and i2 [batch, subband, layer] -> [batch, layer, port, subband]."""
        beams = self._selection.vectors[i1[:, :1], self._selection.elements - 1 - i1[:, 1:]]
        return _columns(beams / np.float32(np.sqrt(2)), _COPHASES[i2])

    def search(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unit eigenvectors [batch, layer, port, subband] -> i1, and i2 [batch, subband or 1, layer].

        It adds the layers one by one in each rotation. In the best rotation, it then chooses each layer again.
        """
        batch, rank, _, subbands = targets.shape
        channel = nominal_channel(targets) / np.float32(np.sqrt(2))
        rotations, beams, seen = self._selection.shortlist(channel, self._rotations)
        # What each eigenvector sees of every column on offer, [eigenvector, beam, co-phase, case, subband].
        seen = seen.reshape(-1, rank, 2, BEAMS, 1, subbands).transpose(2, 1, 3, 4, 0, 5)
        offers = np.ascontiguousarray(seen[0] + seen[1] * _COPHASES.conj()[:, None, None])
        layers: list[tuple[np.ndarray, np.ndarray]] = []
        for _ in range(rank):
            score, layer = self._best_layer(offers, layers)
            layers.append(layer)
        best = np.arange(batch) * self._rotations + first_best(score.reshape(batch, -1))
        offers, layers = offers.take(best, axis=3), [(beam[best], cophase[best]) for beam, cophase in layers]
        for index in range(rank - 1):
            layers[index] = self._best_layer(offers, layers[:index] + layers[index + 1 :])[1]
        places, i2 = (np.stack(x, axis=-1) for x in zip(*layers, strict=True))
        numbers = np.take_along_axis(beams.reshape(-1, BEAMS)[best], places, axis=1)
        return np.column_stack([rotations.ravel()[best], self._selection.elements - 1 - numbers]), i2

    def search_flops(self, subbands: int) -> float:
        rank, offers = self._rank, BEAMS * 4 * subbands
        # An offer takes two products with the matrices of the other layers, whose inversion all offers share.
        steps = [flops.matmul(others, rank + others + 1, 1) + flops.matmul(rank, 1, 1) for others in range(rank)]
        shortlist = self._selection.shortlist_flops(rank, subbands, self._rotations)
        return shortlist + offers * (self._rotations * sum(steps) + (rank - 1) * steps[-1])

    def _best_layer(
        self, offers: np.ndarray, others: list[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """The highest rate [case] with one layer more, and its beam [case] and co-phases [case, subband or 1]."""
        eigenvectors, *_, count, width = offers.shape
        cases, subbands = np.arange(count)[:, None], np.arange(width)
        effective = np.empty((eigenvectors, len(others), 1, 1, count, width), np.complex64)
        barred = np.zeros((count, BEAMS, 4, width), bool)
        for index, (beam, cophase) in enumerate(others):
            effective[:, index, 0, 0] = offers[:, beam[:, None], cophase, cases, subbands]
            # Two layers on one beam are orthogonal only with opposite co-phases.
            barred[cases[:, 0], beam] |= np.arange(4)[:, None] != (cophase[:, None] + 2) % 4
        scores = np.where(barred, -np.inf, np.moveaxis(rates_with(effective, offers), 2, 0))
        beam, cophase = best_codewords(scores, self._wideband)
        return scores[cases, beam[:, None], cophase, subbands].sum(axis=1), (beam, cophase)


def _columns(beams: np.ndarray, cophases: np.ndarray) -> np.ndarray:
    """Beams [batch, layer, element] and co-phases [batch, subband, layer] -> [batch, layer, port, subband]."""
    second = beams[..., None] * cophases.swapaxes(1, 2)[:, :, None]
    return np.concatenate(np.broadcast_arrays(beams[..., None], second), axis=2)
