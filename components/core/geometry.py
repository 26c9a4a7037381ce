"""The gNB's antenna panel."""

from dataclasses import dataclass

import numpy as np

from .errors import CsiloopError


@dataclass(frozen=True)
class Panel:
    """A uniform planar array with one port per element: port = pol·rows·columns + column·rows + row."""

    rows: int
    columns: int
    polarizations: int = 1

    def __post_init__(self) -> None:
        if self.rows < 1 or self.columns < 1:
            raise CsiloopError(f"a panel needs at least one row and one column, not {self.rows}x{self.columns}")
        if self.polarizations not in (1, 2):
            raise CsiloopError(f"a panel has 1 or 2 polarizations, not {self.polarizations}")

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}" + ("x2" if self.polarizations == 2 else "")

    @property
    def ports(self) -> int:
        return self.rows * self.columns * self.polarizations

    def beam_matrix(self) -> np.ndarray:
        """The unitary DFT over columns and rows, [beam, port]. Beams are numbered like ports."""
        columns, rows = (np.fft.fft(np.eye(size), norm="ortho") for size in (self.columns, self.rows))
        return np.kron(np.eye(self.polarizations), np.kron(columns, rows)).astype(np.complex64)
