"""Beam-delay transforms whose origin sits on a report's strongest beam, polarisation and delay.

A frame is four whole numbers, [..., 4]: the polarisation basis, and the origin's column, row and delay on finer grids.
"""

import math
from functools import cached_property

import numpy as np

from ...core import flops
from ...core import vectors as v
from ...core.arrays import Array, adjoint, like, namespace, phasor, power
from ...core.compiled import exact, exact_part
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
        columns, rows = (
            _phasors(-np.outer(signed(size), _centred(size)) / size) / math.sqrt(size) for size in shape[2:4]
        )
        self._beams = np.kron(columns, rows)
        self._recentre = _phasors(signed(shape[4]) * _centred(shape[4])[0] / shape[4])
        # The phases that move each origin to zero, [origin, element]. A delay's sign is opposite to an angle's.
        self._steering = {
            axis: _phasors(
                sign * np.outer(np.arange(self.sizes[axis - 1]) / self.sizes[axis - 1], _centred(shape[axis]))
            )
            for axis, sign in ((2, -1), (3, -1), (4, 1))
        }
        self._by_axis = self._bases, columns * self._steering[2][:, None], rows * self._steering[3][:, None]

    def to_beams(self, reports: np.ndarray, frames: np.ndarray, as_taps: bool = False) -> np.ndarray:
        """Reports [batch, *shape] -> their beams at each frequency, or tap, in frames [batch, n, 4]."""
        # Many of a report's frames have the same delay, and share the work along the band.
        keys = np.arange(len(frames))[:, None] * self.sizes[3] + frames[..., 3]
        distinct, sources = np.unique(keys, return_inverse=True)
        report, delay = np.divmod(distinct, self.sizes[3])
        delayed = reports[report] * self._steering[4][delay][:, None, None, None, None]
        delayed = self.to_taps(delayed) if as_taps else delayed
        beams = _across_panel(np.ascontiguousarray(delayed), sources.ravel(), frames.reshape(-1, 4), *self._by_axis)
        return beams.reshape(*keys.shape, *self.shape)

    def to_reports(self, taps: Array, frames: Array) -> Array:
        """Undoes `to_beams` and `to_taps`, also on tensors: [batch, ...] -> [batch, stream, port, frequency]."""
        xp, (streams, polarizations, columns, rows, frequencies) = namespace(taps), self.shape
        tables = [adjoint(self._bases), *(table.conj() for table in self._steering.values())]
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
        """The real operations that take one report to its beams in one frame, given its delay."""
        return flops.matmul(math.prod(self.shape), sum(self.shape[1:4]), 1)

    @property
    def report_flops(self) -> float:
        """The same from beams to a report."""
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
            steering = self._steering[axis]
            peak.append(((steering @ (lines @ adjoint(lines))) * steering.conj()).real.sum(axis=2).argmax(axis=1))
            reports = _across(steering[peak[-1]][:, None], reports, axis)
        polarized = self._bases[:, 0] @ reports[:, :, :, 0, 0]
        ranking = np.argsort(-power(polarized).sum(axis=3).sum(axis=1), axis=1, kind="stable")
        strongest = polarized[np.arange(batch), :, ranking[:, 0]]
        peak.append(power(np.fft.ifft(strongest, self.sizes[3])).sum(axis=1).argmax(axis=1))
        moves = np.array(list(dict.fromkeys(map(tuple, moves % self.sizes))))
        origins = (np.stack(peak, axis=1)[:, None] + moves[:, 1:]) % self.sizes[1:]
        return np.concatenate([ranking[:, moves[:, :1]], origins], axis=2)


def _across(matrices: np.ndarray, reports: np.ndarray, axis: int) -> np.ndarray:
    """Applies `matrices` [..., out, in] along one of the five axes of `reports` [..., *shape]."""
    shape = reports.shape[-5:]
    mixed = matrices[..., None, :, :] @ reports.reshape(*reports.shape[:-5], math.prod(shape[:axis]), shape[axis], -1)
    return mixed.reshape(*mixed.shape[:-3], *shape[:axis], -1, *shape[axis + 1 :])


@exact
def _across_panel(
    reports: np.ndarray,
    sources: np.ndarray,
    frames: np.ndarray,
    bases: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Each of `reports[sources]` in its frame. The last three are each origin's matrix along one axis."""
    streams, size, frequencies = (
        reports.shape[1],
        reports.shape[2] * reports.shape[3] * reports.shape[4],
        reports.shape[-1],
    )
    beams = np.empty((len(frames), streams, size, frequencies), np.complex64)
    elements = reports.reshape(len(reports), streams, size, frequencies)
    one, other = np.empty((size, v.WIDTH), np.complex64), np.empty((size, v.WIDTH), np.complex64)
    for index, stream in np.ndindex(len(frames), streams):
        for start in range(0, frequencies, v.WIDTH):
            for entry in range(size):
                v.store(one[entry], 0, v.load(elements[sources[index], stream, entry], start, frequencies))
            _mix(bases[frames[index, 0]], one, other, size // bases.shape[1])
            _mix(columns[frames[index, 1]], other, one, rows.shape[1])
            _mix(rows[frames[index, 2]], one, other, 1)
            for entry in range(size):
                v.store(beams[index, stream, entry], start, v.load(other[entry], 0), frequencies)
    return beams


@exact_part
def _mix(matrix: np.ndarray, vectors: np.ndarray, mixed: np.ndarray, stride: int) -> None:
    """Applies a square `matrix` along the axis of the flattened `vectors` whose entries lie `stride` apart."""
    size = len(matrix)
    for block in range(0, len(vectors), size * stride):
        for first in range(block, block + stride):
            # Two outputs at a time share the reading. Of an odd number, the last is done twice.
            for row in range(0, size, 2):
                other, total, other_total = min(row + 1, size - 1), v.filled(0j), v.filled(0j)
                for column in range(size):
                    x = v.load(vectors[first + column * stride], 0)
                    total, other_total = total + matrix[row, column] * x, other_total + matrix[other, column] * x
                v.store(mixed[first + row * stride], 0, total)
                v.store(mixed[first + other * stride], 0, other_total)


def _centred(size: int) -> np.ndarray:
    return np.arange(size) - (size - 1) / 2


def _phasors(turns: np.ndarray) -> np.ndarray:
    return phasor(2 * np.pi * turns)
