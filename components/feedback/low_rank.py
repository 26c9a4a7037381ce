"""A truncated SVD as a bitstream."""

from dataclasses import dataclass

import numpy as np

from ..core import flops
from ..core.arrays import power
from ..core.errors import CsiloopError
from .bits import BitReader, pack, unpack
from .eigenvectors import norms, phases, strongest_direction, strongest_direction_flops
from .quantizers import gaussian_quantizer

_STRENGTH_BITS = 6
# A singular vector has one real entry. Its imaginary part, 0, lies on an edge of the quantiser, where rounding errors
# would pick the cell. Turning the vector by 45° avoids that.
_EIGHTH_TURN = np.complex64(1j**0.5)


def decibel_code(share: np.ndarray) -> np.ndarray:
    """A share of power as whole decibels below 1, from 0 to 63."""
    return np.clip(np.rint(-10 * np.log10(np.maximum(share, 1e-7))), 0, 63).astype(np.uint8)


def decibel_share(code: np.ndarray) -> np.ndarray:
    """The share of power that a `decibel_code` stands for."""
    return 10 ** (code.astype(np.float32) * -0.1)


@dataclass(frozen=True)
class LowRankCode:
    """Codes a [row, column] matrix of at most unit mean power as Σ coefficients[row]·basis[column] over components.

    Each vector goes through a Lloyd-Max quantiser at its own scale. Each component is fitted to the residual of the
    quantised ones before it, so it also corrects their errors; with fine quantisers the sum is the truncated SVD.
    With `free_phases` each column may come back turned by any phase.
    """

    rows: int
    columns: int
    components: int
    coefficient_bits: int
    free_phases: bool = False

    def __post_init__(self) -> None:
        most = min(self.rows, self.columns)
        if not 1 <= self.components <= most:
            raise CsiloopError(
                f"components must be 1 to {most} for a {self.rows}x{self.columns} report, not {self.components}"
            )

    @property
    def update_bits(self) -> int:
        return self.components * (_STRENGTH_BITS + 2 * self.coefficient_bits * self.rows)

    @property
    def basis_bits(self) -> int:
        return self.components * 2 * self.coefficient_bits * self.columns

    def encode(self, matrices: np.ndarray, basis_bits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the update bits, basis bits and residual of `matrices` [batch, row, column].

        `basis_bits` is a basis to reuse, or None for a new one.
        """
        batch, quantizer = len(matrices), gaussian_quantizer(self.coefficient_bits)
        basis_cells = np.empty((batch, self.components, 2 * self.columns), np.uint16)
        if basis_bits is not None:
            basis_cells[:] = unpack(basis_bits, self.coefficient_bits).reshape(basis_cells.shape)
        cells = np.empty((batch, self.components, 2 * self.rows), np.uint16)
        strengths = np.empty((batch, self.components), np.uint8)
        residual = matrices
        for component in range(self.components):
            aligns = self.free_phases and component == 0
            if basis_bits is None or aligns:
                direction = strongest_direction(residual)
            if basis_bits is None:
                wanted = np.abs(direction).astype(np.complex64) if aligns else direction.conj() * _EIGHTH_TURN
                basis_cells[:, component] = quantizer.quantize(wanted.view(np.float32) * (2 * self.columns) ** 0.5)
            basis = self._basis(basis_cells[:, component])
            if aligns:
                # Turn the columns to match the first basis vector that the gNB has, so that an older basis still fits.
                residual = residual * phases(direction * basis)[:, None]
            coefficients = np.matmul(residual, basis.conj()[..., None])[..., 0]
            strengths[:, component] = decibel_code(power(norms(coefficients)[:, 0]) / (self.rows * self.columns))
            deviation = self._deviation(strengths[:, component])
            cells[:, component] = quantizer.quantize(coefficients.view(np.float32) / deviation)
            residual = residual - (self._values(cells[:, component]) * deviation)[:, :, None] * basis[:, None]
        update = np.concatenate([pack(strengths, _STRENGTH_BITS), pack(cells, self.coefficient_bits)], axis=1)
        return update, pack(basis_cells, self.coefficient_bits), residual

    @property
    def encode_flops(self) -> float:
        """The real operations for one matrix with a new basis."""
        entries, edges = self.rows * self.columns, 2**self.coefficient_bits - 1
        # The quantiser compares and counts at each edge, or with many edges it bisects.
        quantizing = 2 * (self.rows + self.columns) * (2 * edges if edges <= 63 else self.coefficient_bits)
        each = strongest_direction_flops(self.rows, self.columns) + 2 * flops.MULTIPLY_ADD * entries + quantizing
        return self.components * each + self.free_phases * flops.PRODUCT * entries

    @property
    def decode_flops(self) -> float:
        """The real operations that read one matrix's factors and multiply them."""
        scaling = self.components * (2 * self.rows + flops.UNIT_NORM * self.columns)
        return scaling + flops.matmul(self.rows, self.components, self.columns)

    def decode(self, update_bits: np.ndarray, basis_bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns coefficients [batch, component, row] and the basis [batch, component, column]."""
        reader = BitReader(update_bits)
        deviation = self._deviation(reader.read(_STRENGTH_BITS, self.components))
        cells = reader.read(self.coefficient_bits, self.components, 2 * self.rows)
        basis_cells = BitReader(basis_bits).read(self.coefficient_bits, self.components, 2 * self.columns)
        return self._values(cells) * deviation, self._basis(basis_cells)

    def _values(self, cells: np.ndarray) -> np.ndarray:
        return gaussian_quantizer(self.coefficient_bits).levels.take(cells).view(np.complex64)

    def _basis(self, cells: np.ndarray) -> np.ndarray:
        values = self._values(cells)
        return values * (1 / norms(values))

    def _deviation(self, strengths: np.ndarray) -> np.ndarray:
        """The standard deviation of a component's real coefficients, [..., 1]."""
        return np.sqrt(decibel_share(strengths) * (self.columns / 2))[..., None]
