"""The panels and DFT beams that all three codebooks share, and the beam selection of both Type II codebooks."""

from collections.abc import Collection
from math import comb

import numpy as np

from ...core import flops
from ...core.arrays import adjoint, power
from ...core.errors import CsiloopError
from ...core.geometry import Panel
from ...core.options import OneOf
from ..bits import width_for
from ..eigenvectors import norms
from .fields import FieldReader, subset_index, subset_members

# (N1, N2) of Table 5.2.2.2.1-2. N1 counts columns and N2 rows.
LAYOUTS = ((2, 1), (2, 2), (4, 1), (3, 2), (6, 1), (4, 2), (8, 1), (4, 3), (6, 2), (12, 1), (4, 4), (8, 2), (16, 1))
# Release 19's, Table 5.2.2.2.1a-1: 48, 64 and 128 ports.
LARGE_LAYOUTS = ((8, 3), (6, 4), (16, 2), (8, 4), (16, 4), (8, 8))
TINY = np.float32(1e-12)


def check_panel(codebook: str, panel: Panel, layouts: Collection[tuple[int, int]] = LAYOUTS) -> None:
    if panel.polarizations != 2 or (panel.columns, panel.rows) not in layouts:
        allowed = ", ".join(f"{rows}x{columns}" for columns, rows in layouts)
        raise CsiloopError(f"{codebook} needs two polarizations and rows x columns of {allowed}, not a {panel} panel")


def check_choice(
    codebook: str, option: str, value: object, allowed: Collection[int | str], condition: str = ""
) -> None:
    """Refuses a value that is not allowed, or is of another kind (2.0 for 2, "true" for true)."""
    if value not in (choices := OneOf(allowed)):
        raise CsiloopError(f"{codebook} takes {option} {choices}{condition and ' ' + condition}, not {value!r}")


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


class BeamPowers:
    """The power of signals in each of many DFT beams, from their correlation at every distance between elements."""

    def __init__(self, panel: Panel, beams: np.ndarray) -> None:
        """`beams` are [beam, element]."""
        column, row = np.divmod(np.arange(beams.shape[1]), panel.rows)
        place = 2 * panel.rows * column + row
        distances = (place[:, None] - place).ravel()
        # A negative distance only gives the conjugate of a positive one.
        self._pairs = np.argsort(distances, kind="stable")[np.sum(distances < 0) :]
        self._firsts = np.unique(distances[self._pairs], return_index=True)[1]
        one, other = np.divmod(self._pairs[self._firsts], beams.shape[1])
        weights = beams[:, one] * beams[:, other].conj() * np.where(one == other, 1, 2)
        self._weights = as_reals(weights.astype(np.complex64), 1).T

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """[batch, element, signal] -> the summed power, [batch, beam]."""
        pairs = (signals @ adjoint(signals)).reshape(len(signals), -1).take(self._pairs, axis=1)
        return np.maximum(as_reals(np.add.reduceat(pairs, self._firsts, axis=1), 1) @ self._weights, 0)

    def flops(self, elements: int, signals: int) -> float:
        return flops.matmul(elements, signals, elements) + 2 * len(self._pairs) + 2 * self._weights.size


class PortPowers:
    """Like `BeamPowers`, for beams that are one port each."""

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        return power(signals).sum(axis=-1)

    def flops(self, elements: int, signals: int) -> float:
        return (flops.POWER + 1) * elements * signals


def orthogonal_beams(panel: Panel) -> np.ndarray:
    """The unit beams N1·n2 + n1 of each rotation q1·O2 + q2, [rotation, beam, element]."""
    o1, o2, elements = oversampling(panel.columns), oversampling(panel.rows), panel.rows * panel.columns
    q1, q2 = np.divmod(np.arange(o1 * o2)[:, None], o2)
    n2, n1 = np.divmod(np.arange(elements), panel.columns)
    return (dft_beams(panel.columns, panel.rows, o1 * n1 + q1, o2 * n2 + q2) / np.sqrt(elements)).astype(np.complex64)


def by_element(targets: np.ndarray) -> np.ndarray:
    """[batch, layer, port, subband] -> [batch, element, layer · polarisation · subband]."""
    batch, _, ports, subbands = targets.shape
    return targets.reshape(batch, -1, ports // 2, subbands).swapaxes(1, 2).reshape(batch, ports // 2, -1)


class BeamSelection:
    """`count` orthogonal beams, shared by both polarisations and all layers (5.2.2.2.3).

    A selection is a rotation q1·O2 + q2 (i_{1,1}) and ascending beam numbers N1·n2 + n1 (i_{1,2}). With `of_ports`
    the gNB has formed the beams, so each is one port and there is one rotation (5.2.2.2.7).
    """

    def __init__(self, panel: Panel, count: int, of_ports: bool = False) -> None:
        self.count, self.elements = count, panel.rows * panel.columns
        self.vectors = np.eye(self.elements, dtype=np.complex64)[None] if of_ports else orthogonal_beams(panel)
        self.rotations = len(self.vectors)
        self._powers = PortPowers() if of_ports else BeamPowers(panel, self.vectors.reshape(-1, self.elements))
        self._widths = width_for(self.rotations), width_for(comb(self.elements, count))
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
        halves = by_element(targets)
        energy = self._powers(halves).reshape(batch, -1, self.elements)
        merit = (np.sort(energy)[..., -self.count :] ** np.float32(1.1)).sum(axis=-1)
        rotations = np.argsort(-merit, kind="stable")[:, :length]
        energy = np.take_along_axis(energy, rotations[..., None], axis=1)
        beams = np.sort(np.argsort(-energy, kind="stable")[..., : self.count])
        basis = self.vectors[rotations[..., None], beams].conj().reshape(batch, -1, self.elements)
        coefficients = (basis @ halves).reshape(batch, -1, self.count, rank, 2, subbands).transpose(0, 1, 3, 4, 2, 5)
        return rotations, beams, coefficients.reshape(batch, -1, rank, 2 * self.count, subbands)

    def shortlist_flops(self, rank: int, subbands: int, length: int) -> float:
        halves, beams = 2 * rank * subbands, min(length, self.rotations) * self.count
        return self._powers.flops(self.elements, halves) + flops.matmul(beams, self.elements, halves)

    def combine_flops(self, rank: int, subbands: int) -> float:
        return 2 * rank * subbands * (flops.UNIT_NORM * self.count + flops.matmul(self.elements, self.count, 1))

    def combine(self, rotation: np.ndarray, beams: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients [batch, layer, 2L, subband] -> unit precoders [batch, layer, port, subband]."""
        batch, rank, _, subbands = coefficients.shape
        basis = self.vectors[rotation[:, None], beams].swapaxes(1, 2)
        halves = unit_vectors(coefficients).reshape(batch, 2 * rank, self.count, subbands)
        return (basis[:, None] @ halves).reshape(batch, rank, -1, subbands)


def as_reals(matrices: np.ndarray, leading: int) -> np.ndarray:
    """Flattens complex matrices so that the dot product of two Hermitian ones is the trace of their product."""
    return np.ascontiguousarray(matrices).view(np.float32).reshape(*matrices.shape[:leading], -1)
