"""The panels and DFT beams that all three codebooks share, and the beam selection of both Type II codebooks."""

from collections.abc import Collection
from math import comb

import numpy as np

from ...core import flops
from ...core.arrays import adjoint
from ...core.errors import CsiloopError
from ...core.geometry import Panel
from ..bits import width_for
from ..eigenvectors import norms
from .fields import FieldReader, subset_index, subset_members

# (N1, N2) of Table 5.2.2.2.1-2. N1 counts columns and N2 rows.
LAYOUTS = ((2, 1), (2, 2), (4, 1), (3, 2), (6, 1), (4, 2), (8, 1), (4, 3), (6, 2), (12, 1), (4, 4), (8, 2), (16, 1))
TINY = np.float32(1e-12)


def check_panel(codebook: str, panel: Panel, layouts: Collection[tuple[int, int]] = LAYOUTS) -> None:
    if panel.polarizations != 2 or (panel.columns, panel.rows) not in layouts:
        allowed = ", ".join(f"{rows}x{columns}" for columns, rows in layouts)
        raise CsiloopError(f"{codebook} needs two polarizations and rows x columns of {allowed}, not a {panel} panel")


def check_choice(codebook: str, option: str, value: object, allowed: Collection[int], condition: str = "") -> None:
    """Refuses a value that is not allowed, or is of another kind (2.0 for 2, "true" for true)."""
    kinds = (bool, np.bool_) if isinstance(next(iter(allowed)), bool) else (int, np.integer)
    if not isinstance(value, kinds) or value not in allowed:
        *others, last = (str(choice).lower() for choice in allowed)
        choices = f"{', '.join(others)} or {last}" if others else last
        raise CsiloopError(f"{codebook} takes {option} = {choices}{condition and ' ' + condition}, not {value!r}")


def oversampling(elements: int) -> int:
    """O1 or O2, for a side of this many elements."""
    return 4 if elements > 1 else 1


def dft_beams(columns: int, rows: int, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """v_{l,m} for l = `across` and m = `down`, which broadcast: [..., element], each entry of modulus 1."""
    column, row = np.divmod(np.arange(columns * rows), rows)
    turns = across[..., None] * column / (4 * columns) + down[..., None] * row / (4 * rows)
    return np.exp(2j * np.pi * turns)


def unit_vectors(precoders: np.ndarray) -> np.ndarray:
    """[..., port, subband] at any scale -> the same with unit norm. A zero vector stays zero, so searches ignore it."""
    wide = precoders.astype(np.complex128)
    norm = norms(wide, axis=-2)
    return (wide * (1 / np.where(norm > 0, norm, 1))).astype(np.complex64)


def first_best(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """The argmax. Near ties go to the first, so that rounding errors, which vary with the batch, decide nothing."""
    best = scores.max(axis=axis, keepdims=True)
    return np.argmax(scores >= best - 1e-5 * np.abs(best), axis=axis)


class BeamSelection:
    """`count` orthogonal beams, shared by both polarisations and all layers (5.2.2.2.3).

    A selection is a rotation q1·O2 + q2 (i_{1,1}) and ascending beam numbers N1·n2 + n1 (i_{1,2}).
    """

    def __init__(self, panel: Panel, count: int) -> None:
        self.count = count
        self.elements = panel.rows * panel.columns
        o1, o2 = oversampling(panel.columns), oversampling(panel.rows)
        q1, q2 = np.divmod(np.arange(o1 * o2)[:, None], o2)
        n2, n1 = np.divmod(np.arange(self.elements), panel.columns)
        beams = dft_beams(panel.columns, panel.rows, o1 * n1 + q1, o2 * n2 + q2) / np.sqrt(self.elements)
        self._beams = beams.astype(np.complex64)  # [rotation, beam, element]
        self._projectors = as_reals(self._beams[..., None] * self._beams[..., None, :].conj(), 2)
        self._widths = width_for(o1 * o2), width_for(comb(self.elements, count))
        self.num_bits = sum(self._widths)

    def fields(self, rotation: np.ndarray, beams: np.ndarray) -> list[tuple[np.ndarray, int]]:
        return list(zip((rotation, subset_index(beams, self.elements)), self._widths, strict=True))

    def read(self, reader: FieldReader) -> tuple[np.ndarray, np.ndarray]:
        rotation, index = (reader.read(width) for width in self._widths)
        return rotation, subset_members(index, self.elements, self.count)

    def shortlist(self, targets: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The strongest beams of the `length` best rotations, for targets [batch, layer, port, subband].

        Rotations rank by Σ (beam energy)^1.1: of those that gather the same power, the sparsest wins. Returns
        rotations [batch, choice], beams [batch, choice, beam] and coefficients [batch, choice, layer, 2L, subband].
        """
        batch, rank, _, subbands = targets.shape
        halves = targets.reshape(batch, -1, self.elements, subbands).swapaxes(1, 2).reshape(batch, self.elements, -1)
        energy = as_reals(halves @ adjoint(halves), 1) @ self._projectors.reshape(-1, 2 * self.elements**2).T
        energy = np.maximum(energy, 0).reshape(batch, -1, self.elements)
        merit = (np.sort(energy)[..., -self.count :] ** np.float32(1.1)).sum(axis=-1)
        rotations = np.argsort(-merit, kind="stable")[:, :length]
        energy = np.take_along_axis(energy, rotations[..., None], axis=1)
        beams = np.sort(np.argsort(-energy, kind="stable")[..., : self.count])
        basis = self._beams[rotations[..., None], beams].conj().reshape(batch, -1, self.elements)
        coefficients = (basis @ halves).reshape(batch, -1, self.count, rank, 2, subbands).transpose(0, 1, 3, 4, 2, 5)
        return rotations, beams, coefficients.reshape(batch, -1, rank, 2 * self.count, subbands)

    def shortlist_flops(self, rank: int, subbands: int, length: int) -> float:
        rotations, elements, halves = len(self._beams), self.elements, 2 * rank * subbands
        energy = flops.matmul(elements, halves, elements) + flops.real_matmul(1, 2 * elements**2, rotations * elements)
        return energy + flops.matmul(min(length, rotations) * self.count, elements, halves)

    def combine_flops(self, rank: int, subbands: int) -> float:
        return 2 * rank * subbands * (flops.UNIT_NORM * self.count + flops.matmul(self.elements, self.count, 1))

    def combine(self, rotation: np.ndarray, beams: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients [batch, layer, 2L, subband] -> unit precoders [batch, layer, port, subband]."""
        batch, rank, _, subbands = coefficients.shape
        basis = self._beams[rotation[:, None], beams].swapaxes(1, 2)
        halves = unit_vectors(coefficients).reshape(batch, 2 * rank, self.count, subbands)
        return (basis[:, None] @ halves).reshape(batch, rank, -1, subbands)


def as_reals(matrices: np.ndarray, leading: int) -> np.ndarray:
    """Flattens complex matrices so that the dot product of two Hermitian ones is the trace of their product."""
    return np.ascontiguousarray(matrices).view(np.float32).reshape(*matrices.shape[:leading], -1)
