"""Turning a report so that its strongest beam points to broadside."""

import numpy as np

from ..core.arrays import phasor, power
from ..core.geometry import Panel
from .bits import pack, unpack, width_for

_OVERSAMPLING = 4


class BeamCentering:
    """Finds the strongest of the four-times oversampled beams, and sends its number in `num_bits` bits."""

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

    def center(self, reports: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[batch, port, n] -> the turned reports, and their beams' fields, uint8 [batch, num_bits]."""
        batch, elements = len(reports), self._beams.shape[1]
        vectors = reports.reshape(batch, self.panel.polarizations, elements, -1).swapaxes(2, 3).reshape(-1, elements)
        strengths = power(vectors @ self._beams.conj().T).reshape(batch, -1, len(self._beams)).sum(axis=1)
        beams = strengths.argmax(axis=1)
        return reports * self._steering(beams).conj(), pack(beams, self.num_bits)

    def restore(self, reports: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """The inverse of `center`."""
        return reports * self._steering(unpack(fields, [self.num_bits])[:, 0])

    def _steering(self, beams: np.ndarray) -> np.ndarray:
        return np.tile(self._beams[beams], self.panel.polarizations)[..., None]
