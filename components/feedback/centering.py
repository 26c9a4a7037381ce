"""Turning a report so that its strongest beam points to broadside."""

import numpy as np

from ..core.arrays import Array, like, namespace, phasor, power
from ..core.geometry import Panel
from .bits import width_for

_OVERSAMPLING = 4


class BeamCentering:
    """Finds the strongest of the four-times oversampled DFT beams, whose number takes `num_bits` bits."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        sizes = (panel.columns, panel.rows)
        counts = [2 ** width_for(_OVERSAMPLING * size) if size > 1 else 1 for size in sizes]
        columns, rows = (
            phasor(2 * np.pi * np.outer(np.arange(count), np.arange(size)) / count)
            for count, size in zip(counts, sizes, strict=True)
        )
        self._beams = np.kron(columns, rows)
        self.num_bits = width_for(len(self._beams))

    def center(self, reports: Array) -> tuple[Array, Array]:
        """[batch, port, n] -> the turned reports, and the number of each one's strongest beam, [batch]."""
        xp, (beams, elements), length = namespace(reports), self._beams.shape, reports.shape[2]
        vectors = xp.reshape(xp.swapaxes(xp.reshape(reports, (-1, elements, length)), 1, 2), (-1, elements))
        strengths = power(xp.matmul(vectors, like(self._beams.conj().T, reports)))
        strengths = xp.sum(xp.reshape(strengths, (-1, self.panel.polarizations * length, beams)), axis=1)
        strongest = xp.argmax(strengths, axis=1)
        return reports * xp.conj(self._steering(strongest)), strongest

    def restore(self, reports: Array, beams: Array) -> Array:
        """The inverse of `center`."""
        return reports * self._steering(beams)

    def _steering(self, beams: Array) -> Array:
        table = np.tile(self._beams, self.panel.polarizations)[..., None]
        return namespace(beams).take(like(table, beams), beams, axis=0)
