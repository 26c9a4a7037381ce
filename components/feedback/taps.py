"""Keeping only the first delay taps of a report."""

import functools

import numpy as np

from ..core.arrays import Array, like
from ..core.errors import CsiloopError


class TapWindow:
    """`taps` neighbouring taps of a report of `frequencies` evenly spaced estimates.

    A path between two taps leaks to both sides, so the window opens `early_taps` before zero delay: by default two,
    or a sixth of the window if that is more.
    """

    def __init__(self, frequencies: int, taps: int, early_taps: int | None = None) -> None:
        if not 1 <= taps <= frequencies:
            raise CsiloopError(f"taps must be 1 to the report's {frequencies} frequencies, not {taps}")
        self.early_taps = min(taps // 2, max(2, taps // 6)) if early_taps is None else early_taps
        if not 0 <= self.early_taps < taps:
            raise CsiloopError(f"early_taps must be 0 to {taps - 1}, not {early_taps}")
        self.frequencies, self.taps = frequencies, taps

    @functools.cached_property
    def _responses(self) -> np.ndarray:
        turns = np.outer(np.arange(self.taps) - self.early_taps, np.arange(self.frequencies)) / self.frequencies
        return np.exp(-2j * np.pi * turns).astype(np.complex64)

    def keep(self, report: Array) -> Array:
        """[..., frequency] -> [..., tap], scaled so that a tap's power is its share of the mean power."""
        return report @ like(self._responses.conj().T / self.frequencies, report)

    def restore(self, taps: Array) -> Array:
        """[..., tap] -> [..., frequency]."""
        return taps @ like(self._responses, taps)
