"""DualNet-MP (Liu, Zhang and Ding), as the anti-aliasing paper uses it in section VI-D."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from ..core.arrays import Array, adjoint, power, rms, to_numpy
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.learned import Example, Learned
from ..core.tiles import beam_order, from_planes, from_tiles, level, residual_stack, to_planes, to_tiles
from ..core.transforms import to_delays
from .base import ChannelCodec
from .bits import pack, unpack
from .factored_dense import FactoredDense
from .quantizers import GAIN_BITS, decode_gain, dequantize_uniform, encode_gain, quantize_uniform, straight_through

PILOT_STEP = 12
_REPORTS_PER_PASS = 64


class DualNetwork(keras.layers.Layer):
    """Works on pictures, complex [batch, beam, tap]. Each stack adds to what it is given, and starts at zero."""

    def __init__(self, dense: FactoredDense, widths: tuple[int, ...]) -> None:
        super().__init__()
        hidden = [(7, 7, width) for width in widths]
        self.dense = dense
        self.encoder = residual_stack(2, [*hidden, (7, 7, 2)], "leaky_relu", pace=0.5)
        self.decoder = residual_stack(2, [*hidden, (7, 7, 2)], "tanh", pace=0.5)
        self.magnitude = residual_stack(2, [*hidden, (7, 7, 1)], "leaky_relu", pace=0.5)
        self.refiner = residual_stack(2, [*hidden, (7, 7, 2)], "leaky_relu", pace=0.5)
        self.mean_error = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.built = True

    def compress(self, picture: Array, training: bool = False) -> tuple[Array, Array]:
        """-> latents at unit power, planes [batch, latent, 2], and their RMS before that, [batch, 1, 1]."""
        x = to_tiles(to_planes(ops.convert_to_tensor(picture)))
        x = from_tiles(x + self.encoder(x, training=training), picture.shape[1])
        latent = to_planes(self.dense.compress(from_planes(x)))
        gain = ops.sqrt(ops.mean(ops.square(latent), axis=(1, 2), keepdims=True) + 1e-12)
        return latent / gain, gain

    def expand(self, latent: Array, uplink_level: Array, training: bool = False) -> Array:
        """Latents, and the `level` of the uplink's picture [batch, beam, tap, 1] -> planes [batch, beam, tap, 2]."""
        x = to_tiles(to_planes(self.dense.expand(from_planes(ops.convert_to_tensor(latent)))))
        x = x + self.decoder(x, training=training)
        levels = [level(ops.sum(ops.square(x), axis=3, keepdims=True)), to_tiles(uplink_level)]
        # A real factor changes the magnitude and keeps the first phase.
        x = x * (1 + self.magnitude(ops.concatenate(levels, axis=3), training=training))
        return from_tiles(x + self.refiner(x, training=training), uplink_level.shape[1])


class DualNet(Learned, ChannelCodec):
    """An autoencoder of the beam-delay picture whose decoder mends magnitudes with the uplink's.

    It sends one real in `compression`, in `latent_bits` each. With `comb_pilots`, only that many pilots are 12 apart
    and the rest are virtual. `full_dense` gives the paper's dense layers: 6.2 million weights for 32 × 55.
    """

    needs_uplink = True

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rx_antennas: int = 1,
        compression: float = 4,
        latent_bits: int = 4,
        comb_pilots: int | None = None,
        widths: tuple[int, ...] = (16, 8, 4),
        full_dense: bool = False,
    ) -> None:
        super().__init__(panel, frequencies, rx_antennas)
        if not compression >= 1 or latent_bits not in range(1, 13):
            raise CsiloopError(
                f"compression is at least 1 and latent_bits 1 to 12, not {compression} and {latent_bits}"
            )
        self.compression, self.latent_bits, self.comb_pilots = compression, int(latent_bits), comb_pilots
        self.widths, self.full_dense = widths, full_dense
        self.latents = max(1, round(panel.ports * frequencies / compression))
        # Within 1 % of the best range for a uniform quantiser of a unit Gaussian.
        self._range = 1.33 + 0.335 * self.latent_bits
        self._beams = panel.beam_matrix()[beam_order(panel)]
        self._on_comb = int(np.clip(comb_pilots or frequencies, 1, frequencies))
        self._tones = _pilot_tones(frequencies, self._on_comb)
        self._to_taps = _tap_matrix(self._tones % PILOT_STEP == 0)
        self.adopt(DualNetwork(FactoredDense(panel.ports, frequencies, self.latents, full_dense), widths))

    def fits(self) -> dict[str, Any]:
        sizes = {"compression": self.compression, "virtual_pilots": self.frequencies - self._on_comb}
        return {"panel": str(self.panel), "pilots": self.frequencies} | sizes

    @property
    def num_bits(self) -> int:
        return self.rx_antennas * (GAIN_BITS + 2 * self.latents * self.latent_bits)

    def to_bits(self, report: np.ndarray) -> np.ndarray:
        report = report.reshape(-1, *report.shape[2:])
        scale, fields = rms(report), []
        for some in _passes(len(report)):
            latent, gain = map(to_numpy, self.network.compress(self._picture(report[some] * (1 / scale[some]))))
            gain = (gain * scale[some]).ravel() * report[some].any(axis=(1, 2))
            cells = quantize_uniform(latent / self._range, self.latent_bits)
            fields.append(np.concatenate([encode_gain(gain), pack(cells, self.latent_bits)], axis=1))
        return np.concatenate(fields).reshape(-1, self.num_bits)

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        assert uplink is not None
        sounded = 1 if uplink.shape[1:2] == (1,) else self.rx_antennas
        self.check_shape("the uplink", uplink, batch=len(bits), rx=sounded, port=self.panel.ports, tone=None)
        if not uplink.size or not np.isfinite(uplink).all():
            raise CsiloopError("DualNet was given an empty uplink, or one with NaN or infinite values")
        uplink = np.repeat(uplink, self.rx_antennas // sounded, axis=1).reshape(-1, *uplink.shape[2:])
        fields = bits.reshape(len(uplink), -1)
        latent = dequantize_uniform(unpack(fields[:, GAIN_BITS:], self.latent_bits), self.latent_bits) * self._range
        latent = latent.reshape(len(fields), -1, 2)
        planes = [to_numpy(self.network.expand(latent[s], self._uplink_level(uplink[s]))) for s in _passes(len(fields))]
        report = adjoint(self._beams) @ from_planes(np.concatenate(planes)) @ adjoint(self._to_taps)
        report *= decode_gain(fields[:, :GAIN_BITS])[:, None, None]
        return report.reshape(len(bits), self.rx_antennas, *report.shape[1:])

    def distortion(self, bits: np.ndarray) -> np.ndarray:
        gains = decode_gain(bits.reshape(len(bits) * self.rx_antennas, -1)[:, :GAIN_BITS]).reshape(-1, self.rx_antennas)
        return np.mean(gains**2, axis=1) * to_numpy(self.network.mean_error) * np.float32(2 / self.compression)

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        assert example.uplink is not None
        source, target = (
            self._picture(x[:, 0] * (1 / rms(example.source[:, 0]))) for x in (example.source, example.target)
        )
        uplink = self._uplink_level(example.uplink[:, 0])
        return {"source": to_planes(source), "target": to_planes(target), "uplink": uplink}

    def start_from(self, inputs: dict[str, np.ndarray]) -> None:
        self.network.dense.start_from(from_planes(inputs["target"]))

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        latent, gain = self.network.compress(from_planes(inputs["source"]), training)
        latent = straight_through(latent / self._range, self.latent_bits) * self._range
        estimate = self.network.expand(latent, inputs["uplink"], training) * ops.expand_dims(gain, 3)
        return 2 * ops.mean(ops.square(estimate - inputs["target"]), axis=(1, 2, 3))

    def finish_training(self, examples: Iterator[Example]) -> None:
        """Measures the error that `distortion` tells an upsampler of."""
        batches = (
            self.training_inputs(example, np.random.default_rng(0)) for example in itertools.islice(examples, 16)
        )
        self.network.mean_error.assign(np.mean([to_numpy(self.training_loss(inputs, False)) for inputs in batches]))

    def _picture(self, pilots: np.ndarray) -> np.ndarray:
        return self._beams @ pilots @ self._to_taps

    def _uplink_level(self, uplink: np.ndarray) -> np.ndarray:
        """[batch, port, srs tone] -> [batch, beam, tap, 1]: the picture's mean power over combs like the pilots'."""
        tones, blocks = uplink.shape[2], self._tones[-1] // PILOT_STEP + 1
        combs = np.add.outer(np.arange(max(1, tones // blocks)), self._tones * tones // (PILOT_STEP * blocks))
        beams = np.take(self._beams @ (uplink * (1 / rms(uplink))), combs, axis=2, mode="clip")
        taps = (beams.reshape(-1, self.frequencies) @ self._to_taps).reshape(beams.shape)
        return level(power(taps).mean(axis=2))[..., None]


def _passes(count: int) -> list[slice]:
    return [slice(start, start + _REPORTS_PER_PASS) for start in range(0, count, _REPORTS_PER_PASS)]


def _pilot_tones(pilots: int, on_comb: int) -> np.ndarray:
    """The subcarriers of a comb, and for the rest of `pilots` those between them that are nearest to mid-band."""
    between = np.flatnonzero(np.arange(PILOT_STEP * pilots) % PILOT_STEP)
    nearest = np.argsort(np.abs(between - (PILOT_STEP * on_comb - 1) / 2), kind="stable")
    return np.union1d(PILOT_STEP * np.arange(on_comb), between[nearest[: pilots - on_comb]])


def _tap_matrix(on_comb: np.ndarray) -> np.ndarray:
    """Unitary [pilot, tap]: the comb's delays, then those of the other pilots, each with a few early taps first."""
    rows = np.eye(len(on_comb), dtype=np.complex64)
    blocks = [to_delays(rows[:, chosen]) for chosen in (on_comb, ~on_comb) if chosen.any()]
    return np.concatenate([np.roll(block, block.shape[1] // 10, axis=1) for block in blocks], axis=1)
