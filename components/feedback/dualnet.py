"""DualNet-MP (Liu, Zhang and Ding), as the anti-aliasing paper uses it in section VI-D."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from ..core.arrays import Array, adjoint, like, namespace, power, rms, scaled, to_numpy
from ..core.checkpoint import Checkpoint
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.learned import Example
from ..core.tiles import beam_order, from_planes, from_tiles, level, residual_stack, to_planes, to_tiles
from ..core.transforms import to_delays
from .autoencoder import Autoencoder, Latents
from .base import ChannelCodec
from .factored_dense import FactoredDense
from .quantizers import split_gain, straight_through

PILOT_STEP = 12
DEFAULT_LATENT_BITS = 4


class DualNetwork(keras.layers.Layer):
    """DualNet's layers, on complex beam-delay images [batch, beam, tap]. Each stack is residual, and starts at zero."""

    def __init__(self, dense: FactoredDense, widths: tuple[int, ...], error_shape: tuple[int, ...]) -> None:
        super().__init__()
        hidden = [(7, 7, width) for width in widths]
        self.dense = dense
        self.encoder = residual_stack(2, [*hidden, (7, 7, 2)], "leaky_relu", pace=0.5)
        self.decoder = residual_stack(2, [*hidden, (7, 7, 2)], "tanh", pace=0.5)
        self.magnitude = residual_stack(2, [*hidden, (7, 7, 1)], "leaky_relu", pace=0.5)
        self.refiner = residual_stack(2, [*hidden, (7, 7, 2)], "leaky_relu", pace=0.5)
        self.mean_error = self.add_weight(shape=error_shape, initializer="zeros", trainable=False)
        self.built = True

    def compress(self, image: Array, training: bool = False) -> tuple[Array, Array]:
        """The encoder: images -> latents at unit power [batch, latent, 2], and their RMS before that [batch, 1, 1]."""
        x = to_tiles(to_planes(ops.convert_to_tensor(image)))
        x = from_tiles(x + self.encoder(x, training=training), image.shape[1])
        latent = to_planes(self.dense.compress(from_planes(x)))
        gain = ops.sqrt(ops.mean(ops.square(latent), axis=(1, 2), keepdims=True) + 1e-12)
        return latent / gain, gain

    def expand(self, latent: Array, uplink_level: Array, training: bool = False) -> Array:
        """The decoder: latents and the `level` of the uplink's image [batch, beam, tap, 1] -> [batch, beam, tap, 2]."""
        x = to_tiles(to_planes(self.dense.expand(from_planes(ops.convert_to_tensor(latent)))))
        x = x + self.decoder(x, training=training)
        levels = [level(ops.sum(ops.square(x), axis=3, keepdims=True)), to_tiles(uplink_level)]
        # A real factor changes the magnitude and keeps the decoded phase.
        x = x * (1 + self.magnitude(ops.concatenate(levels, axis=3), training=training))
        return from_tiles(x + self.refiner(x, training=training), uplink_level.shape[1])


class DualNet(Autoencoder, ChannelCodec):
    """An autoencoder of the beam-delay image whose decoder corrects the magnitudes with those of the uplink.

    It sends 1/`compression` of the real numbers, in `latent_bits` each. `comb_pilots` of the pilots lie 12 subcarriers
    apart, and the rest are virtual pilots. `full_dense` gives the paper's dense layers, which have 6.2 million
    weights for 32 ports and 55 pilots. A training mixes the widths `trained_bits`, and its checkpoint serves each of
    them as `latent_bits`. Left out, it trains for `latent_bits` alone.
    """

    needs_uplink = True
    streams_per_chunk = 64

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rx_antennas: int = 1,
        compression: float = 4,
        latent_bits: int = DEFAULT_LATENT_BITS,
        comb_pilots: int | None = None,
        widths: tuple[int, ...] = (16, 8, 4),
        full_dense: bool = False,
        trained_bits: tuple[int, ...] = (),
    ) -> None:
        super().__init__(panel, frequencies, rx_antennas)
        self._served_bits = sorted({int(bits) for bits in trained_bits or [latent_bits]})
        if latent_bits not in self._served_bits:
            raise CsiloopError(f"latent_bits is one of the trained_bits {self._served_bits}, not {latent_bits}")
        self.compression, self.latent_bits, self.comb_pilots = compression, int(latent_bits), comb_pilots
        self.widths, self.full_dense, self.trained_bits = widths, full_dense, trained_bits
        self.latents = max(1, round(panel.ports * frequencies / compression))
        self.total_latent_bits = 2 * self.latents * self.latent_bits
        self._range = _quantizer_range(self.latent_bits)
        self._beams = panel.beam_matrix()[beam_order(panel)]
        self._on_comb = int(np.clip(comb_pilots or frequencies, 1, frequencies))
        self._tones = _pilot_tones(frequencies, self._on_comb)
        self._to_taps = _tap_matrix(self._tones % PILOT_STEP == 0)
        dense = FactoredDense(panel.ports, frequencies, self.latents, full_dense)
        self.adopt(DualNetwork(dense, widths, error_shape=(len(self._served_bits),) if trained_bits else ()))

    def fits(self) -> dict[str, Any]:
        sizes = {"compression": self.compression, "virtual_pilots": self.frequencies - self._on_comb}
        return {"panel": str(self.panel), "pilots": self.frequencies, "latent_bits": list(self._served_bits)} | sizes

    def misfits(self, checkpoint: Checkpoint) -> list[str]:
        """A checkpoint that lists no widths serves any, with a warning at those that it was not trained for."""
        if "latent_bits" in checkpoint.fits:
            return super().misfits(checkpoint)
        differences = super().misfits(replace(checkpoint, fits=checkpoint.fits | {"latent_bits": [*self._served_bits]}))
        trained_for = checkpoint.options.get("latent_bits", DEFAULT_LATENT_BITS)
        if not differences and trained_for != self.latent_bits:
            logging.getLogger("csiloop").warning(
                "This dualnet checkpoint was trained for latent_bits %d, so its score at %d may understate DualNet; "
                "train one with: csiloop train dualnet --scenario SCENARIO",
                trained_for,
                self.latent_bits,
            )
        return differences

    def latent_widths(self) -> np.ndarray:
        return np.full(2 * self.latents, self.latent_bits)

    def to_latents(self, report: Array, training: bool = False) -> Latents:
        xp = namespace(report)
        streams, gain = split_gain(xp.reshape(report, (-1, *report.shape[2:])))
        values, latent_rms = (like(x, report) for x in self.network.compress(self._image(streams), training))
        return Latents(xp.reshape(values, (-1, 2 * self.latents)) / self._range, gain * latent_rms[:, 0, 0])

    def from_latents(self, latents: Latents, uplink: Array, training: bool = False) -> Array:
        xp, sounded = namespace(uplink), self._sounded_antennas(uplink, batch=None)
        uplink_level = self._uplink_level(xp.reshape(uplink, (-1, *uplink.shape[2:])))
        uplink_level = xp.repeat(uplink_level, self.rx_antennas // sounded, axis=0)
        values = xp.reshape(latents.values, (-1, self.latents, 2)) * self._range
        image = from_planes(like(self.network.expand(values, uplink_level, training), uplink))
        streams = like(adjoint(self._beams), uplink) @ image @ like(adjoint(self._to_taps), uplink)
        return xp.reshape(scaled(streams, latents.gain[:, None, None]), (-1, self.rx_antennas, *streams.shape[1:]))

    def from_bits(self, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        assert uplink is not None
        self._sounded_antennas(uplink, batch=len(bits))
        if not uplink.size or not np.isfinite(uplink).all():
            raise CsiloopError("DualNet was given an empty uplink, or one with NaN or infinite values")
        return super().from_bits(bits, uplink)

    def distortion(self, bits: np.ndarray, state: None = None) -> np.ndarray:
        mean_error = to_numpy(self.network.mean_error).ravel()[self._served_bits.index(self.latent_bits)]
        return self.mean_sent_power(bits) * mean_error * np.float32(2 / self.compression)

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        assert example.uplink is not None
        source, target = (
            self._image(x[:, 0] * (1 / rms(example.source[:, 0]))) for x in (example.source, example.target)
        )
        uplink = self._uplink_level(example.uplink[:, 0])
        bits = rng.choice(self._served_bits, len(source)).astype(np.float32)
        return {"source": to_planes(source), "target": to_planes(target), "uplink": uplink, "latent_bits": bits}

    def start_from(self, inputs: dict[str, np.ndarray]) -> None:
        self.network.dense.start_from(from_planes(inputs["target"]))

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        # Weight each report by the square of its width, so that the large errors of 1 bit do not drown out the rest.
        weight = ops.square(inputs["latent_bits"]) / float(np.mean(np.square(self._served_bits)))
        return weight * self._error(inputs, ops.reshape(inputs["latent_bits"], (-1, 1, 1)), training)

    def finish_training(self, examples: Iterator[Example]) -> None:
        """Measures the mean error at each width, from which `distortion` estimates that of each report."""
        errors = []
        for example in itertools.islice(examples, 16):
            inputs = self.training_inputs(example, np.random.default_rng(0))
            errors.append([to_numpy(self._error(inputs, bits, False)).mean() for bits in self._served_bits])
        self.network.mean_error.assign(np.mean(errors, axis=0).reshape(self.network.mean_error.shape))

    def _error(self, inputs: dict[str, Array], bits: Array, training: bool) -> Array:
        """Each sample's NMSE, as a ratio, with latents of so many `bits`: one number, or [batch, 1, 1]."""
        latent, gain = self.network.compress(from_planes(inputs["source"]), training)
        latent = straight_through(latent / _quantizer_range(bits), bits) * _quantizer_range(bits)
        estimate = self.network.expand(latent, inputs["uplink"], training) * ops.expand_dims(gain, 3)
        return 2 * ops.mean(ops.square(estimate - inputs["target"]), axis=(1, 2, 3))

    def _sounded_antennas(self, uplink: Array, batch: int | None) -> int:
        """Checks the uplink's shape, and returns how many UE antennas it holds: one or all."""
        sounded = 1 if tuple(uplink.shape[1:2]) == (1,) else self.rx_antennas
        self.check_shape("the uplink", uplink, batch=batch, rx=sounded, port=self.panel.ports, tone=None)
        return sounded

    def _image(self, pilots: Array) -> Array:
        return like(self._beams, pilots) @ pilots @ like(self._to_taps, pilots)

    def _uplink_level(self, uplink: Array) -> Array:
        """The uplink's beam-delay power, averaged over shifted copies of the pilots' comb, on the network's log scale.

        [batch, port, srs tone] -> [batch, beam, tap, 1].
        """
        xp, tones, blocks = namespace(uplink), uplink.shape[2], self._tones[-1] // PILOT_STEP + 1
        combs = np.add.outer(np.arange(max(1, tones // blocks)), self._tones * tones // (PILOT_STEP * blocks))
        beams = like(self._beams, uplink) @ scaled(uplink, 1 / rms(uplink))
        beams = xp.take(beams, np.minimum(combs, tones - 1).ravel(), axis=2)
        taps = xp.reshape(beams, (-1, self.frequencies)) @ like(self._to_taps, uplink)
        return level(xp.mean(xp.reshape(power(taps), (-1, self.panel.ports, *combs.shape)), axis=2))[..., None]


def _quantizer_range(bits: Array) -> Array:
    """Within 1 % of the best range for a uniform quantiser of a unit Gaussian."""
    return 1.33 + 0.335 * bits


def _pilot_tones(pilots: int, on_comb: int) -> np.ndarray:
    """The pilots' subcarriers: `on_comb` of them on the comb, and the rest in its gaps nearest to mid-band."""
    between = np.flatnonzero(np.arange(PILOT_STEP * pilots) % PILOT_STEP)
    nearest = np.argsort(np.abs(between - (PILOT_STEP * on_comb - 1) / 2), kind="stable")
    return np.union1d(PILOT_STEP * np.arange(on_comb), between[nearest[: pilots - on_comb]])


def _tap_matrix(on_comb: np.ndarray) -> np.ndarray:
    """Unitary [pilot, tap]: an inverse DFT of the comb, then one of the other pilots. Each starts a few taps early."""
    rows = np.eye(len(on_comb), dtype=np.complex64)
    blocks = [to_delays(rows[:, chosen]) for chosen in (on_comb, ~on_comb) if chosen.any()]
    return np.concatenate([np.roll(block, block.shape[1] // 10, axis=1) for block in blocks], axis=1)
