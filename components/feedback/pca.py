"""PCA feedback ("Study on Downlink CSI compression: Are Neural Networks the Only Solution?", section II)."""

from typing import NamedTuple

import numpy as np

from ..core import flops
from ..core.arrays import Array, adjoint, power, rms, to_numpy
from ..core.chunks import CHUNK_ENTRIES, in_chunks
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.transforms import from_delays, to_delays
from .base import ChannelCodec, Codec, PrecoderCodec, as_bits
from .bits import BitReader, pack, unpack
from .eigenvectors import norms, unit_norm
from .low_rank import LowRankCode, decibel_code, decibel_share
from .quantizers import GAIN_BITS, decode_gain, encode_gain, split_gain
from .taps import TapWindow

_DISTORTION_BITS = 6


class SharedBasis(NamedTuple):
    """Each end's state between two full reports: the last full one [batch, num_bits], and the updates still to come."""

    full_bits: np.ndarray
    updates_left: int


class PCA(Codec):
    """What both PCA codecs share: a report is an update (scales and coefficients) followed by the basis.

    With `basis_period` = k, every k-th report is a full one from `encode`, and those between come from
    `encode_update` and reuse its basis. `mean_bits` is then what a report costs.
    """

    code: LowRankCode
    header_bits = 0
    matrices = 1

    def _set_code(self, code: LowRankCode, basis_period: int) -> None:
        self.code, self.basis_period = code, basis_period
        self.components, self.coefficient_bits = code.components, code.coefficient_bits
        self._chunk_reports = CHUNK_ENTRIES // (self.streams * self.panel.ports * self.frequencies)

    @property
    def update_bits(self) -> int:
        """The length of a report without its basis: the paper's B_C, and the scales."""
        return self.header_bits + self.matrices * self.code.update_bits

    @property
    def num_bits(self) -> int:
        return self.update_bits + self.matrices * self.code.basis_bits

    @property
    def mean_bits(self) -> float:
        """The paper's B_T = B_C + B_R / k, and the scales."""
        return self.update_bits + (self.num_bits - self.update_bits) / self.basis_period

    @property
    def overhead_reduction(self) -> float:
        """The paper's equations 5 and 11: the share of coefficients, not bits, that a full report saves."""
        rows, columns = self.code.rows, self.code.columns
        return 1 - (rows + columns) * self.components / (rows * columns)

    def as_matrices(self, report: np.ndarray) -> np.ndarray:
        """[batch, stream, port, frequency] -> [matrix, row, column], whose rows the basis is to span."""
        raise NotImplementedError

    def variance_shares(self, report: np.ndarray) -> np.ndarray:
        """The share of its matrix's power that each principal component holds, strongest first: [batch, component]."""
        matrices = self.as_matrices(report * (1 / rms(report)))
        matrices = matrices if self.code.rows <= self.code.columns else adjoint(matrices)
        powers = np.maximum(np.linalg.eigvalsh(matrices @ adjoint(matrices))[:, ::-1], 1e-30)
        return (powers / powers.sum(axis=1, keepdims=True)).reshape(len(report), self.matrices, -1).mean(axis=1)

    def encode_update(self, report: Array, full_bits: Array) -> np.ndarray:
        """Encodes a report with the basis in `full_bits`, the last full report: -> uint8 [batch, update_bits]."""
        report = self._checked_report(report)
        basis = self._basis_of(full_bits, len(report))
        if not len(report):
            return np.zeros((0, self.update_bits), np.uint8)
        return in_chunks(self._encode, self._chunk_reports, report, basis)[:, : self.update_bits]

    def decode_update(self, bits: Array, full_bits: Array) -> np.ndarray:
        """What the gNB holds after an update and the last full report."""
        bits = to_numpy(bits)
        self.check_shape("updates", bits, batch=None, bit=self.update_bits)
        return self.decode(np.concatenate([bits, self._basis_of(full_bits, len(bits))], axis=1))

    @property
    def has_memory(self) -> bool:
        return self.basis_period > 1

    @property
    def cycle_reports(self) -> int:
        return self.basis_period

    def encode_step(
        self, report: Array, state: SharedBasis | None = None, noise_var: Array = 0.0
    ) -> tuple[np.ndarray, SharedBasis | None]:
        self._check_state(state, SharedBasis)
        self.checked_noise_var(noise_var, report, "report")
        bits = self.encode_update(report, state.full_bits) if state and state.updates_left else self.encode(report)
        return bits, self._next_state(bits, state)

    def decode_step(
        self, bits: Array, state: SharedBasis | None = None, uplink: Array | None = None
    ) -> tuple[np.ndarray, SharedBasis | None]:
        self._check_state(state, SharedBasis)
        report = self.decode_update(bits, state.full_bits) if state and state.updates_left else self.decode(bits)
        return report, self._next_state(bits, state)

    def miss_step(self, state: SharedBasis) -> tuple[None, SharedBasis]:
        """Full reports keep their times. If one is lost, both ends go on with the basis before it."""
        return None, state._replace(updates_left=(state.updates_left or self.basis_period) - 1)

    def rewind(self, state: SharedBasis, before: SharedBasis, missed: int) -> SharedBasis:
        return state._replace(full_bits=before.full_bits)

    def _next_state(self, bits: Array, state: SharedBasis | None) -> SharedBasis | None:
        if state and state.updates_left:
            return state._replace(updates_left=state.updates_left - 1)
        return SharedBasis(as_bits(bits).copy(), self.basis_period - 1) if self.has_memory else None

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return in_chunks(self._encode, self._chunk_reports, report)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        return in_chunks(self._decode, self._chunk_reports, bits)

    def _encode(self, report: np.ndarray, basis: np.ndarray | None = None) -> np.ndarray:
        raise NotImplementedError

    def _decode(self, bits: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _basis_of(self, full_bits: Array, batch: int) -> np.ndarray:
        full_bits = as_bits(full_bits)
        self.check_shape("the last full reports", full_bits, batch=batch, bit=self.num_bits)
        return full_bits[:, self.update_bits :]


class PCAAD(PCA, ChannelCodec):
    """The channel's strongest `components` across the ports, at `coefficient_bits` for each real number.

    A basis vector spans the ports of all UE antennas, since they see the same delays. With `taps`, only that many
    delay taps of evenly spaced estimates are kept, as in the paper; without, the pilots are coded as they are, aliases
    included, which is what an upsampler needs.
    """

    header_bits = GAIN_BITS + _DISTORTION_BITS

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rx_antennas: int = 1,
        components: int = 2,
        coefficient_bits: int = 4,
        taps: int | None = None,
        early_taps: int | None = None,
        basis_period: int = 1,
    ) -> None:
        super().__init__(panel, frequencies, rx_antennas)
        if taps is None and early_taps is not None:
            raise CsiloopError("early_taps needs taps")
        self.taps, self.early_taps = taps, early_taps
        self.window = None if taps is None else TapWindow(frequencies, taps, early_taps)
        code = LowRankCode(taps or frequencies, rx_antennas * panel.ports, components, coefficient_bits)
        self._set_code(code, basis_period)

    def truncate(self, report: np.ndarray) -> np.ndarray:
        """The report with only the kept taps: the best that any number of components can deliver."""
        return self.window.restore(self.window.keep(report)) if self.window else report

    def distortion(self, bits: np.ndarray, state: None = None) -> np.ndarray:
        """The error that the UE measured, to within 0.5 dB. `bits` are full reports or updates."""
        lost = decibel_share(unpack(bits[:, GAIN_BITS : self.header_bits], _DISTORTION_BITS)[:, 0])
        return decode_gain(bits[:, :GAIN_BITS]) ** 2 * lost

    def as_matrices(self, report: np.ndarray) -> np.ndarray:
        # A unitary transform does not change the singular values, and one quantiser works best on entries of equal
        # power. So the paper's DFT to beams is left out, and the kept taps are transformed back to frequencies.
        if self.window:
            report = from_delays(self.window.keep(report)) * self.window.taps**0.5
        return np.ascontiguousarray(report.reshape(len(report), self.code.columns, -1).swapaxes(1, 2))

    def _encode(self, report: np.ndarray, basis: np.ndarray | None = None) -> np.ndarray:
        report, gain = split_gain(report)
        matrices = self.as_matrices(report)
        update, basis, errors = self.code.encode(matrices, basis)
        lost = power(norms(errors.reshape(len(errors), -1))) / errors[0].size
        if self.window:
            lost += 1 - power(matrices).mean(axis=(1, 2))[:, None]
        return np.concatenate([encode_gain(gain), pack(decibel_code(lost), _DISTORTION_BITS), update, basis], axis=1)

    def _decode(self, bits: np.ndarray) -> np.ndarray:
        reader = BitReader(bits)
        gain = decode_gain(reader.take(self.header_bits)[:, :GAIN_BITS])
        coefficients, basis = self.code.decode(reader.take(self.code.update_bits), reader.take(self.code.basis_bits))
        if self.window:
            coefficients = self.window.restore(to_delays(coefficients) * self.window.taps**-0.5)
        report = (basis * gain[:, None, None]).swapaxes(1, 2) @ coefficients
        return report.reshape(len(bits), self.rx_antennas, self.panel.ports, self.frequencies)

    def encoder_flops(self, report: np.ndarray) -> float:
        rows, columns = self.code.rows, self.code.columns
        window = flops.matmul(columns, self.frequencies, rows) + columns * flops.fft(rows) if self.window else 0
        # Taking out the gain costs 6 for each entry, and measuring the error a multiply-add.
        return 6 * report[0].size + window + self.code.encode_flops + flops.MULTIPLY_ADD * rows * columns

    def decoder_flops(self, bits: np.ndarray) -> float:
        if not self.window:
            return self.code.decode_flops
        taps, columns = self.code.rows, self.code.columns
        restoring = self.components * flops.fft(taps) + flops.matmul(self.components, taps, self.frequencies)
        return self.code.decode_flops + restoring + flops.matmul(self.frequencies - taps, self.components, columns)


class PCAEV(PCA, PrecoderCodec):
    """Each layer's strongest `components` across the subbands, at `coefficient_bits` for each real number."""

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rank: int = 1,
        components: int = 2,
        coefficient_bits: int = 4,
        basis_period: int = 1,
    ) -> None:
        super().__init__(panel, frequencies, rank)
        self.matrices = rank
        self._set_code(
            LowRankCode(panel.ports, frequencies, components, coefficient_bits, free_phases=True), basis_period
        )

    def as_matrices(self, report: np.ndarray) -> np.ndarray:
        return unit_norm(report).reshape(-1, *report.shape[2:]) * self.panel.ports**0.5

    def _encode(self, report: np.ndarray, basis: np.ndarray | None = None) -> np.ndarray:
        reused = None if basis is None else basis.reshape(-1, self.code.basis_bits)
        parts = self.code.encode(self.as_matrices(report), reused)[:2]
        return np.concatenate([part.reshape(len(report), -1) for part in parts], axis=1)

    def _decode(self, bits: np.ndarray) -> np.ndarray:
        parts = (part.reshape(len(bits) * self.rank, -1) for part in np.split(bits, [self.update_bits], axis=1))
        coefficients, basis = self.code.decode(*parts)
        return unit_norm(coefficients.swapaxes(1, 2) @ basis).reshape(len(bits), self.rank, -1, self.frequencies)

    def encoder_flops(self, report: np.ndarray) -> float:
        return self.unit_norm_flops + self.rank * self.code.encode_flops

    def decoder_flops(self, bits: np.ndarray) -> float:
        return self.rank * self.code.decode_flops + 2 * self.unit_norm_flops
