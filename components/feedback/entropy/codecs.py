"""The two entropy codecs as Keras layers."""

import math
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from keras import ops

from ...core import flops
from ...core.arrays import Array, constant, gather, pad, rms, scaled, to_complex, to_numpy
from ...core.chunks import in_chunks
from ...core.errors import CsiloopError
from ...core.geometry import Panel
from ...core.learned import Example, Learned
from ...core.numpy_call import numpy_call
from ...precoders import orthonormal_layers
from ..base import ChannelCodec, Codec, PrecoderCodec
from ..bits import pack, unpack
from ..eigenvectors import phases, unit_norm
from ..quantizers import GAIN_BITS, decode_gain, encode_gain
from .beam_delay_frames import Frames
from .context_model import PREDICTION_FLOPS
from .encoder import Candidates, Moves, SearchOptions, Trials, choice_flops, choose
from .header import field_priors, least_bits
from .network import EntropyNetwork
from .quantizer import ERROR_PER_BIT
from .refiner import refine_flops, refiner_gates
from .scan_order import Scan, make_scan
from .shared_model import SharedModel, Weights
from .training_inputs import declared_inputs, replay

# Weights are trained for one layout of the bitstream. Raise this whenever that layout changes.
STREAM_VERSION = 1
_COEFFICIENTS_PER_CHUNK = 2**16
# A training batch has budgets from `bits` down to this share of it.
_LEAST_TRAINING_SHARE = 1 / 16
_TRAINING_PATHS = 5
_RETRIES = 4
# More than the finest step can use. A larger budget would only mislead the context model, so the rest is padding.
_MOST_BITS_PER_COEFFICIENT = 24
# `entropy-ad` sends its coding error, in squared steps, on a logarithmic scale: eighths of an octave from the least.
_ERROR_BITS, _LEAST_ERROR_OCTAVE = 7, -14


class EntropyCodec(Learned, Codec):
    """What the two codecs share. `side_bits` come before the arithmetic-coded stream."""

    of_precoders: ClassVar[bool]
    oversampling: ClassVar[tuple[int, int, int]]
    side_bits: ClassVar[int]
    moves: ClassVar[Moves]
    trials: ClassVar[Trials]
    bits: int
    paths: int
    _stream_bits: int
    _scan_length: int
    _chunk_reports: int

    def _set_up(self, bits: int, paths: int) -> None:
        panel = self.panel
        shape = (self.streams, panel.polarizations, panel.columns, panel.rows, self.frequencies)
        self._frames = Frames(shape, self.oversampling)
        self._least_bits = least_bits(self._frames, self.of_precoders)
        least = self._least_bits + self.side_bits
        if bits < least:
            raise CsiloopError(
                f"{type(self).__name__} needs a whole number of bits, {least} or more here, not {bits!r}"
            )
        self.bits, self.paths = int(bits), int(paths)
        self._stream_bits = min(self.bits - self.side_bits, 256 + _MOST_BITS_PER_COEFFICIENT * math.prod(shape))
        # The scan stops far past where the bits can run out, so that the time depends on the bits and not the band.
        self._scan_length = min(math.prod(shape), 256 + 4 * self.bits)
        self._chunk_reports = 1 + _COEFFICIENTS_PER_CHUNK // math.prod(shape)
        self._last_model: SharedModel | None = None
        self.adopt(EntropyNetwork(self.of_precoders))

    @property
    def num_bits(self) -> int:
        return self.bits

    def fits(self) -> dict[str, Any]:
        return {"stream version": STREAM_VERSION}

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        model = self._model()
        return in_chunks(lambda chunk: self._encode(chunk, model)[0], self._chunk_reports, report)

    def encoder_flops(self, report: np.ndarray) -> float:
        """Runs the search on these reports, since they decide how often it calls the network."""
        model = self._model()
        predictions = in_chunks(lambda chunk: self._chosen(chunk, model).predictions, self._chunk_reports, report)
        return choice_flops(model, self._options, float(predictions.mean()))

    def decoder_flops(self, bits: np.ndarray) -> float:
        """Reads these reports, since each calls the network until its bits run out."""
        model = self._model()
        _, received, predictions = model.receive(self._stream(bits), model.code)
        after = (
            refine_flops(model.weights.refiner, received, model.places)
            + model.frames.tap_flops
            + model.frames.report_flops
        )
        each = flops.svd(self.streams, self.panel.ports) if self.streams > 1 else flops.UNIT_NORM * self.panel.ports
        orthonormal = self.of_precoders * self.frequencies * each
        return PREDICTION_FLOPS * predictions / len(bits) + after + orthonormal

    def training_call(self, report: Array, uplink: Array | None) -> Array:
        """The decoded report. Gradients reach the refiner, and reach the input as if coding only added noise.

        The context model and the header's priors decide the code length, which joins the layer's `losses`.
        """
        self.mark_trained()

        def code(report: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
            bits, chosen = self._encode(self._checked_report(report), self._model())
            budgets = np.full(len(bits), self._stream_bits)
            return self.from_bits(bits, None), replay(self._model(), chosen, budgets)

        declared = self.compute_output_spec(report), declared_inputs(len(self._scan.order), self.of_precoders)
        decoded, inputs = numpy_call(code, declared, report, weights=self.variables)
        self.add_loss(ops.mean(self._weighted(self._code_length(inputs), inputs)))

        gates = refiner_gates(
            self.network.refiner, inputs["refiner_features"], ops.convert_to_tensor(self._scan.static)
        )
        parts = inputs["target"] - inputs["error"] + ops.sum(inputs["hints"] * gates[:, None], axis=-1)
        taps = gather(to_complex(parts[:, 0], parts[:, 1]), self._scan.positions)
        step = ops.sqrt(math.prod(self._scan.shape) / inputs["total"])[:, None, None, None]
        surrogate = self._surrogate(scaled(self._frames.to_reports(taps, inputs["headers"]), step), report, decoded)
        return decoded + (surrogate - constant(surrogate))

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        bits = np.rint(self.bits * _LEAST_TRAINING_SHARE ** rng.random(len(example.source))).astype(int)
        bits = np.clip(bits - self.side_bits, self._least_bits, self._stream_bits)
        model, options = self._model(), SearchOptions(self.moves, ((0, 1),), _TRAINING_PATHS, retries=0)
        return replay(model, choose(model, self._normalized(example.source), model.header_code(bits), options), bits)

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        """Training lowers the code length plus the error, converted to bits. Validation gives the error in dB."""
        error = self.network.refined_error(inputs, ops.convert_to_tensor(self._scan.static))
        if not training:
            return 10 * ops.log10((error + inputs["unscanned"]) / inputs["total"] + 1e-3)
        return self._weighted(self._code_length(inputs) + error / ERROR_PER_BIT, inputs)

    def _code_length(self, inputs: dict[str, Array]) -> Array:
        """The bits of the header and the points under the present weights, [batch]."""
        bits = self.network.context_bits(inputs, self._scan.static)
        priors = field_priors(self.network.header, self._frames, inputs["budget_features"], self.of_precoders)
        for field, prior in enumerate(priors):
            bits -= ops.log2(ops.take_along_axis(prior, inputs["headers"][:, field, None], axis=1)[:, 0])
        return bits

    @staticmethod
    def _weighted(bits: Array, inputs: dict[str, Array]) -> Array:
        """Divides by the root of each report's budget and power in steps, so that small payloads count too."""
        return bits / ops.sqrt(inputs["bits"] * inputs["total"])

    def _normalized(self, report: np.ndarray) -> np.ndarray:
        """[batch, stream, port, frequency] -> a channel of unit mean power, [batch, *shape]."""
        raise NotImplementedError

    def _surrogate(self, refined: Array, report: Array, decoded: Array) -> Array:
        """A tensor whose gradient stands in for that of `decoded`. `refined` is the decoded normalised channel."""
        raise NotImplementedError

    def _side_fields(self, report: np.ndarray, chosen: Candidates) -> list[np.ndarray]:
        return []

    @property
    def _scan(self) -> Scan:
        return make_scan(self._frames.shape, self._scan_length)

    def _model(self) -> SharedModel:
        """The model of the present weights. Its tables are kept until the weights change."""
        groups = (getattr(self.network, name) for name in Weights._fields)
        weights, model = (
            Weights(*([np.array(to_numpy(x), np.float32) for x in group] for group in groups)),
            self._last_model,
        )
        if model is None or not all(map(np.array_equal, chain(*weights), chain(*model.weights))):
            model = SharedModel(self._frames, self._scan, weights, self.of_precoders, self._stream_bits)
            self._last_model = model
        return model

    @property
    def _options(self) -> SearchOptions:
        return SearchOptions(self.moves, self.trials, self.paths, _RETRIES)

    def _chosen(self, report: np.ndarray, model: SharedModel) -> Candidates:
        return choose(model, self._normalized(report), model.code, self._options)

    def _encode(self, report: np.ndarray, model: SharedModel) -> tuple[np.ndarray, Candidates]:
        chosen = self._chosen(report, model)
        stream = model.write(chosen.headers[:, 0], chosen.points[:, 0], model.code)
        return pad(np.hstack([*self._side_fields(report, chosen), stream]), self.bits), chosen

    def _read(self, bits: np.ndarray) -> np.ndarray:
        """The normalised channel in steps, [batch, stream, port, frequency]."""
        return in_chunks(self._model().read, self._chunk_reports, self._stream(bits))

    def _stream(self, bits: np.ndarray) -> np.ndarray:
        """The arithmetic-coded part of reports [batch, bit]."""
        return bits[:, self.side_bits :][:, : self._stream_bits]


class EntropyEV(EntropyCodec, PrecoderCodec):
    """Sends the precoders of all layers and subbands in exactly `bits` bits. The layers decode orthonormal.

    The UE's search follows `paths` paths. More take longer and gain a little; the gNB need not know how many.
    """

    of_precoders = True
    oversampling = (4, 8, 0)
    side_bits = 0
    moves = ((0, 0, 0, 0), (0, 2, 0, 0), (1, 0, 0, 0), *((basis, way, 0, 0) for basis in (0, 1) for way in (1, -1)))
    trials = ((0, 1), (1, 1), (2, 1), (0, 0.71), (0, 1.41))

    def __init__(self, panel: Panel, frequencies: int, rank: int = 1, bits: int = 100, paths: int = 8) -> None:
        super().__init__(panel, frequencies, rank)
        if rank > min(4, panel.ports):
            raise CsiloopError(f"entropy-ev sends at most {min(4, panel.ports)} layers from this panel, not {rank}")
        self._set_up(bits, paths)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        # A layer of which nothing was sent is all zero. The small offset gives it a definite direction.
        offset = 1e-3 * np.eye(self.rank, self.panel.ports, dtype=np.float32)[..., None]
        layers = self._read(bits).conj() + offset
        return orthonormal_layers(layers) if self.rank > 1 else unit_norm(layers)

    def _normalized(self, report: np.ndarray) -> np.ndarray:
        vectors = unit_norm(report * (1 / rms(report))) * math.sqrt(self.panel.ports)
        # An eigenvector of HᴴH is a conjugated channel.
        return vectors.conj().reshape(-1, *self._frames.shape)

    def _surrogate(self, refined: Array, report: Array, decoded: Array) -> Array:
        # The decoded vectors have phases of their own, to which the input's are turned.
        turns = phases(ops.sum(ops.conj(report) * decoded, axis=2, keepdims=True))
        return unit_norm(ops.conj(refined)) + unit_norm(report) * turns


class EntropyAD(EntropyCodec, ChannelCodec):
    """Sends the channel at the pilots in exactly `bits` bits, which include its scale and the error that is left.

    `paths` is as in `EntropyEV`.
    """

    of_precoders = False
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

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        return self._read(bits) * decode_gain(bits[:, :GAIN_BITS])[:, None, None, None]

    def distortion(self, bits: np.ndarray, state: None = None) -> np.ndarray:
        error = unpack(bits[:, GAIN_BITS : self.side_bits], _ERROR_BITS)[:, 0]
        return (decode_gain(bits[:, :GAIN_BITS]) ** 2 * np.exp2(error / 8 + _LEAST_ERROR_OCTAVE)).astype(np.float32)

    def _side_fields(self, report: np.ndarray, chosen: Candidates) -> list[np.ndarray]:
        """The quantiser's step and the coding error."""
        step, nonzero = chosen.step[:, 0], report.any(axis=(1, 2, 3))
        octaves = np.log2(chosen.error[:, 0] / step**2 + 1e-30) - _LEAST_ERROR_OCTAVE
        error = np.clip(np.rint(8 * octaves), 0, 2**_ERROR_BITS - 1)
        return [encode_gain(step * rms(report).ravel() * nonzero), pack(error, _ERROR_BITS)]

    def _surrogate(self, refined: Array, report: Array, decoded: Array) -> Array:
        return scaled(refined, rms(constant(report))) + report

    def _normalized(self, report: np.ndarray) -> np.ndarray:
        return (report * (1 / rms(report))).reshape(-1, *self._frames.shape)
