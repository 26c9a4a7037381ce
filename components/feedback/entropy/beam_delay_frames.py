"""Beam-delay transforms whose origin sits on a report's strongest beam, polarisation and delay.

A frame is four whole numbers, [..., 4]: the polarisation basis, and the origin's column, row and delay on finer grids.
"""

import math
from functools import cached_property

import numpy as np

from ...core import flops
from ...core.arrays import Array, adjoint, like, namespace, phasor, power
from ...core.transforms import from_delays
from .scan_order import Shape, signed


def _polarization_bases() -> np.ndarray:
    """[basis, polarisation, slant]: the first polarisation is either slant, or both with one of four phases."""
    first = np.array([[1, 0], [0, 1], *([0.5**0.5, 0.5**0.5 * 1j**turn] for turn in range(4))])
    return np.stack([first, first[:, ::-1].conj() * [-1, 1]], axis=1).astype(np.complex64)


POLARIZATION_BASES = _polarization_bases()


class Frames:
    """The transforms, one for each frame, of reports [batch, stream, polarisation, column, row, frequency]."""

    def __init__(self, shape: Shape, oversampling: tuple[int, int, int]) -> None:
        """`oversampling` refines the origin's grid of columns, rows and delays. A factor of 0 fixes it at zero."""
        self.shape = shape
        self._bases = POLARIZATION_BASES if shape[1] == 2 else np.ones((1, 1, 1), np.complex64)
        grids = (
            size * factor if size > 1 and factor else 1 for size, factor in zip(shape[2:], oversampling, strict=True)
        )
        self.sizes = (len(self._bases), *grids)
        # Phases count from the middle of the panel and the band, which makes a path's leakage into its neighbours real.
        columns, rows = (np.outer(signed(size), _centred(size)) / size for size in shape[2:4])
        self._beams = np.kron(_phasors(-columns), _phasors(-rows)) / math.sqrt(shape[2] * shape[3])
        self._recentre = _phasors(signed(shape[4]) * _centred(shape[4])[0] / shape[4])

    def to_beams(self, reports: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Reports [..., *shape] -> their beams at each frequency, in frames [..., 4]."""
        turned = _across(self._bases[frames[..., 0]], reports, 1) * self._ramp(frames)
        return (self._beams @ turned.reshape(*turned.shape[:-3], -1, self.shape[4])).reshape(turned.shape)

    def to_reports(self, taps: Array, frames: Array) -> Array:
        """Undoes `to_beams` and `to_taps`, also on tensors: [batch, ...] -> [batch, stream, port, frequency]."""
        xp, (streams, polarizations, columns, rows, frequencies) = namespace(taps), self.shape
        tables = [adjoint(self._bases), *(self._steering(a, np.arange(self.sizes[a - 1])).conj() for a in (2, 3, 4))]
        basis, column, row, delay = (xp.take(like(t, taps), frames[:, i], axis=0) for i, t in enumerate(tables))
        ramp = xp.reshape(column[:, :, None] * row[:, None], (-1, 1, columns * rows, 1)) * delay[:, None, None]
        beams = self.from_taps(xp.reshape(taps, (-1, streams * polarizations, columns * rows, frequencies)))
        elements = (like(adjoint(self._beams), taps) @ beams) * ramp
        reports = basis[:, None] @ xp.reshape(elements, (-1, streams, polarizations, columns * rows * frequencies))
        return xp.reshape(reports, (-1, streams, polarizations * columns * rows, frequencies))

    def to_taps(self, beams: np.ndarray) -> np.ndarray:
        return np.fft.ifft(beams, norm="ortho") * self._recentre

    def from_taps(self, taps: Array) -> Array:
        return from_delays(taps * like(self._recentre.conj(), taps))

    @cached_property
    def tap_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """`to_taps` and `from_taps` as matrices that multiply from the right."""
        identity = np.eye(self.shape[4], dtype=np.complex64)
        return self.to_taps(identity), self.from_taps(identity)

    @property
    def beam_flops(self) -> float:
        """The real operations that take one report to its beams in one frame, or back."""
        _, polarizations, columns, rows, _ = self.shape
        return math.prod(self.shape) * (flops.matmul(1, polarizations + columns * rows, 1) + flops.PRODUCT)

    @property
    def tap_flops(self) -> float:
        """The same from beams to taps, or back."""
        return math.prod(self.shape[:4]) * flops.fft(self.shape[4]) + flops.PRODUCT * math.prod(self.shape)

    def near_strongest(self, reports: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Frames around each report's peak, [batch, move, 4].

        A move's first entry picks the polarisation basis, 0 being the strongest. The other three are added to the
        peak's column, row and delay.
        """
        batch, peak = len(reports), []
        for axis in (2, 3):
            lines = np.moveaxis(reports, axis + 1, 1).reshape(batch, reports.shape[axis + 1], -1)
            steering = self._steering(axis, np.arange(self.sizes[axis - 1]))
            peak.append(((steering @ (lines @ adjoint(lines))) * steering.conj()).real.sum(axis=2).argmax(axis=1))
            reports = _across(steering[peak[-1]][:, None], reports, axis)
        polarized = self._bases[:, 0] @ reports[:, :, :, 0, 0]
        ranking = np.argsort(-power(polarized).sum(axis=3).sum(axis=1), axis=1, kind="stable")
        strongest = polarized[np.arange(batch), :, ranking[:, 0]]
        peak.append(power(np.fft.ifft(strongest, self.sizes[3])).sum(axis=1).argmax(axis=1))
        moves = np.array(list(dict.fromkeys(map(tuple, moves % self.sizes))))
        origins = (np.stack(peak, axis=1)[:, None] + moves[:, 1:]) % self.sizes[1:]
        return np.concatenate([ranking[:, moves[:, :1]], origins], axis=2)

    def _steering(self, axis: int, origins: np.ndarray) -> np.ndarray:
        """Phases that move each origin to zero, [...] -> [..., element]. A delay's sign is opposite to an angle's."""
        turns = origins[..., None] / self.sizes[axis - 1] * _centred(self.shape[axis])
        return _phasors(turns if axis == 4 else -turns)

    def _ramp(self, frames: np.ndarray) -> np.ndarray:
        column, row, delay = (self._steering(axis, frames[..., axis - 1]) for axis in (2, 3, 4))
        ramp = (column[..., None] * row[..., None, :])[..., None] * delay[..., None, None, :]
        return ramp[..., None, None, :, :, :]


def _across(matrices: np.ndarray, reports: np.ndarray, axis: int) -> np.ndarray:
    """Applies `matrices` [..., out, in] along one of the five axes of `reports` [..., *shape]."""
    shape = reports.shape[-5:]
    mixed = matrices[..., None, :, :] @ reports.reshape(*reports.shape[:-5], math.prod(shape[:axis]), shape[axis], -1)
    return mixed.reshape(*mixed.shape[:-3], *shape[:axis], -1, *shape[axis + 1 :])


def _centred(size: int) -> np.ndarray:
    return np.arange(size) - (size - 1) / 2


def _phasors(turns: np.ndarray) -> np.ndarray:
    return phasor(2 * np.pi * turns)
