"""The two entropy codecs as Keras layers."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from keras import ops

from ...core.arrays import Array, rms, to_numpy
from ...core.errors import CsiloopError
from ...core.geometry import Panel
from ...core.learned import Example, Learned
from ...precoders import orthonormal_layers
from ..base import ChannelCodec, PrecoderCodec
from ..bits import pack, unpack
from ..eigenvectors import unit_norm
from ..quantizers import GAIN_BITS, decode_gain, encode_gain
from .encoder import Draft, Effort, Moves, Trials, choose
from .frames import Frames
from .header import field_priors, least_bits
from .lessons import lessons
from .model import Model, Weights
from .network import EntropyNetwork
from .rings import ERROR_PER_BIT
from .scan import make_scan
from .stream import Points

# Weights fit one way of laying out a stream. Raise this with any change to what a stream means.
STREAM_VERSION = 1
_LANES_PER_PASS = 2560
_COEFFICIENTS_PER_PASS = 2**19
# A training batch has budgets from `bits` down to this share of it.
_LEAST_TRAINING_SHARE = 1 / 16
_TRAINING_PATHS = 5
_MOST_PATHS = 256
_RETRIES = 4
# `entropy-ad` tells its error in squared steps, in eighths of an octave from this one.
_ERROR_BITS, _LEAST_ERROR_OCTAVE = 7, -14


class _EntropyCoding(Learned):
    """What the two codecs share. `side_bits` come before the arithmetic-coded stream."""

    projective: ClassVar[bool]
    oversampling: ClassVar[tuple[int, int, int]]
    side_bits: ClassVar[int]
    moves: ClassVar[Moves]
    trials: ClassVar[Trials]
    bits: int
    paths: int
    _scan_length: int

    def _set_up(self: Any, bits: int, paths: int) -> None:
        panel = self.panel
        shape = (self.streams, panel.polarizations, panel.columns, panel.rows, self.frequencies)
        self._frames = Frames(shape, self.oversampling)
        self._least_bits = least_bits(self._frames, self.projective)
        least = self._least_bits + self.side_bits
        if not isinstance(bits, Integral) or bits < least:
            raise CsiloopError(
                f"{type(self).__name__} needs a whole number of bits, {least} or more here, not {bits!r}"
            )
        if not isinstance(paths, Integral) or not 1 <= paths <= _MOST_PATHS:
            raise CsiloopError(f"{type(self).__name__} searches 1 to {_MOST_PATHS} paths, not {paths!r}")
        self.bits, self.paths = int(bits), int(paths)
        # Coefficients far beyond what the bits could reach are not visited, so time follows the bits.
        self._scan_length = min(math.prod(shape), 256 + 4 * self.bits)
        self.adopt(EntropyNetwork(self.projective))

    @property
    def num_bits(self) -> int:
        return self.bits

    def fits(self) -> dict[str, Any]:
        return {"stream version": STREAM_VERSION}

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        bits = np.rint(self.bits * _LEAST_TRAINING_SHARE ** rng.random(len(example.source))).astype(int)
        bits = np.maximum(bits - self.side_bits, self._least_bits)
        effort = Effort(self.moves, ((0, 1),), _TRAINING_PATHS, retries=0)
        return lessons(self._model(), self._normalized(example.source), bits, effort)

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        """Training lowers bits plus error at their rate of exchange. The validation score is the error in dB."""
        static = make_scan(self._frames.shape, self._scan_length).static
        error = self.network.refined_error(inputs, ops.convert_to_tensor(static))
        if not training:
            return 10 * ops.log10((error + inputs["unscanned"]) / inputs["total"] + 1e-3)
        bits = self.network.context_bits(inputs, static) + error / ERROR_PER_BIT
        priors = field_priors(self.network.header, self._frames, inputs["budget_features"], self.projective)
        for field, prior in enumerate(priors):
            bits -= ops.log2(ops.take_along_axis(prior, inputs["headers"][:, field, None], axis=1)[:, 0])
        # A bit saved matters most to the reports with the fewest and the coarsest.
        return bits / ops.sqrt(inputs["bits"] * inputs["total"])

    def _normalized(self, report: np.ndarray) -> np.ndarray:
        """[batch, stream, port, frequency] -> a channel of unit mean power, [batch, *shape]."""
        raise NotImplementedError

    def _model(self) -> Model:
        groups = (getattr(self.network, name) for name in Weights._fields)
        weights = Weights(*([to_numpy(weight) for weight in group] for group in groups))
        return Model(self._frames, make_scan(self._frames.shape, self._scan_length), weights, self.projective)

    def _write(self, report: np.ndarray) -> tuple[np.ndarray, Draft]:
        model, bits = self._model(), self.bits - self.side_bits
        effort = Effort(self.moves, self.trials, self.paths, _RETRIES)
        draft = choose(model, self._normalized(report), model.header_code(np.full(len(report), bits)), effort)
        return model.write(draft.headers[:, 0], Points.of(draft.points[:, 0]), bits), draft

    def _read(self, bits: np.ndarray) -> np.ndarray:
        reports = self._model().read(bits[:, self.side_bits :])
        return reports.reshape(*reports.shape[:2], -1, reports.shape[-1])

    def _in_passes(self, work: Callable[[np.ndarray], np.ndarray], batch: np.ndarray) -> np.ndarray:
        most = min(_LANES_PER_PASS // max(self.paths, 8), 1 + _COEFFICIENTS_PER_PASS // math.prod(self._frames.shape))
        return np.concatenate([work(part) for part in np.array_split(batch, -(-len(batch) // most))])


class EntropyEV(_EntropyCoding, PrecoderCodec):
    """Sends the precoders of all layers and subbands in exactly `bits` bits. The layers decode orthonormal.

    The UE's search follows `paths` paths. More take longer and gain a little; the gNB need not know how many.
    """

    projective = True
    oversampling = (4, 8, 0)
    side_bits = 0
    moves = ((0, 0, 0, 0), (0, 2, 0, 0), (1, 0, 0, 0), *((basis, way, 0, 0) for basis in (0, 1) for way in (1, -1)))
    trials = ((0, 1), (1, 1), (2, 1), (0, 0.71), (0, 1.41))

    def __init__(self, panel: Panel, frequencies: int, rank: int = 1, bits: int = 100, paths: int = 8) -> None:
        super().__init__(panel, frequencies, rank)
        if rank > min(4, panel.ports):
            raise CsiloopError(f"entropy-ev sends at most {min(4, panel.ports)} layers from this panel, not {rank}")
        self._set_up(bits, paths)

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return self._in_passes(lambda part: self._write(part)[0], report)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        # The small offset settles the layers of which nothing was sent.
        offset = 1e-3 * np.eye(self.rank, self.panel.ports)[..., None]
        return orthonormal_layers(self._in_passes(self._read, bits).conj() + offset)

    def _normalized(self, report: np.ndarray) -> np.ndarray:
        vectors = unit_norm(report * (1 / rms(report))) * math.sqrt(self.panel.ports)
        # An eigenvector of HᴴH is a conjugated channel.
        return vectors.conj().reshape(-1, *self._frames.shape)


class EntropyAD(_EntropyCoding, ChannelCodec):
    """Sends the channel at the pilots in exactly `bits` bits, which include its scale and the error that is left.

    `paths` is as in `EntropyEV`.
    """

    projective = False
    oversampling = (4, 16, 4)
    side_bits = GAIN_BITS + _ERROR_BITS
    moves = (
        *((0, column, 0, delay) for column in (0, 1, -1, 2) for delay in (0, 1, -1, 2)),
        *((0, 0, row, 0) for row in (1, -1, 3, -3)),
        (1, 0, 0, 0),
    )
    trials = ((0, 1),)

    def __init__(self, panel: Panel, frequencies: int, rx_antennas: int = 1, bits: int = 1000, paths: int = 8) -> None:
        super().__init__(panel, frequencies, rx_antennas)
        self._set_up(bits, paths)

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        return self._in_passes(self._with_side_bits, report)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        return self._in_passes(self._read, bits) * decode_gain(bits[:, :GAIN_BITS])[:, None, None, None]

    def distortion(self, bits: np.ndarray) -> np.ndarray:
        error = unpack(bits[:, GAIN_BITS : self.side_bits], _ERROR_BITS)[:, 0]
        return (decode_gain(bits[:, :GAIN_BITS]) ** 2 * np.exp2(error / 8 + _LEAST_ERROR_OCTAVE)).astype(np.float32)

    def _with_side_bits(self, report: np.ndarray) -> np.ndarray:
        """The step, the error and the stream."""
        stream, draft = self._write(report)
        step, heard = draft.step[:, 0], report.any(axis=(1, 2, 3))
        octaves = np.log2(draft.error[:, 0] / step**2 + 1e-30) - _LEAST_ERROR_OCTAVE
        error = np.clip(np.rint(8 * octaves), 0, 2**_ERROR_BITS - 1)
        fields = encode_gain(step * rms(report).ravel() * heard), pack(error, _ERROR_BITS)
        return np.concatenate([*fields, stream], axis=1)

    def _normalized(self, report: np.ndarray) -> np.ndarray:
        return (report * (1 / rms(report))).reshape(-1, *self._frames.shape)
