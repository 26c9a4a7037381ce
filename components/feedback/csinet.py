"""CsiNet (Wen, Shih and Jin, 2018), as the PCA paper uses it."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..core.arrays import Array, power
from ..core.geometry import Panel
from .autoencoder import Autoencoder
from .base import ChannelCodec
from .bottleneck import Bottleneck
from .quantizers import GAIN_BITS, decode_gain, split_gain
from .taps import TapWindow

_LEAK = 0.3


class CsiNet(Autoencoder, ChannelCodec):
    """A convolutional autoencoder on the beam-delay picture of `taps` taps, for each UE antenna.

    114 latents for 25 taps, or 74 for 5, match the paper's overheads. `bits` defaults to four for each latent, plus
    the gain and the beam. The estimates must be evenly spaced.
    """

    header_bits = GAIN_BITS

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rx_antennas: int = 1,
        bits: int | None = None,
        taps: int = 25,
        latents: int = 114,
        nested: bool = False,
        centered: bool = False,
    ) -> None:
        super().__init__(panel, frequencies, rx_antennas)
        self.taps, self.window = taps, TapWindow(frequencies, taps)
        self._budget(bits, latents, 2 * panel.ports * taps, nested, centered)
        # Neighbours in azimuth become neighbours in the picture, with broadside in the middle.
        beams = np.arange(panel.ports).reshape(panel.polarizations, panel.columns, panel.rows)
        self._beams = panel.beam_matrix()[np.fft.fftshift(beams, axes=1).swapaxes(1, 2).ravel()]
        self.adopt(CsiNetNetwork(panel.ports, taps, latents))

    def fits(self) -> dict[str, Any]:
        return super().fits() | {"taps": self.taps}

    def truncate(self, report: np.ndarray) -> np.ndarray:
        """The report with only the kept taps: the best that any network can deliver."""
        return self.window.restore(self.window.keep(report))

    def distortion(self, bits: np.ndarray) -> np.ndarray:
        """The power that the decoded report lacks, which is the error of a decoder trained for least squares."""
        gains = decode_gain(bits.reshape(len(bits) * self.rx_antennas, -1)[:, :GAIN_BITS]).reshape(len(bits), -1)
        sent = np.square(gains).mean(axis=1)
        return np.maximum(sent - power(self.decode(bits)).mean(axis=(1, 2, 3), dtype=float), 0.01 * sent)

    def prepare(self, streams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        streams, gain = split_gain(streams)
        return self.window.keep(streams), gain

    def finish(self, streams: np.ndarray, header: np.ndarray) -> np.ndarray:
        return self.window.restore(streams * decode_gain(header)[:, None, None])

    def to_features(self, streams: np.ndarray) -> np.ndarray:
        return (self._beams @ streams).reshape(len(streams), -1).view(np.float32)

    def from_features(self, features: np.ndarray) -> np.ndarray:
        return self._beams.conj().T @ features.view(np.complex64).reshape(len(features), -1, self.taps)

    def errors(self, estimate: Array, truth: Array) -> Array:
        return ops.sum(ops.square(estimate - truth), axis=1) / self.panel.ports


class CsiNetNetwork(keras.layers.Layer):
    """3×3→2 and dense; then dense, two residual blocks of 3×3→8, 16, 2, and a last 3×3→2.

    The first and last convolutions have a shortcut too, so that the network can start as a linear code.
    """

    def __init__(self, beams: int, taps: int, latents: int) -> None:
        super().__init__()
        self.picture = (beams, taps, 2)
        self.first = self._branch(2)
        self.bottleneck = Bottleneck(2 * beams * taps, latents)
        self.blocks = [self._branch(8, 16, 2), self._branch(8, 16, 2)]
        self.last = layers.Conv2D(2, 3, padding="same", kernel_initializer="zeros")
        self.last.build((None, *self.picture))
        self.built = True

    def encoder(self, features: Array, widths: Array, training: bool) -> Array:
        picture = ops.reshape(features, (-1, *self.picture))
        picture = picture + ops.leaky_relu(self.first(picture, training=training), _LEAK)
        return self.bottleneck.squeeze(ops.reshape(picture, (-1, features.shape[1])), widths)

    def decoder(self, quantized: Array, widths: Array, training: bool) -> Array:
        features = self.bottleneck.expand(self.bottleneck.standardized(quantized, widths))
        picture = ops.reshape(features, (-1, *self.picture))
        for block in self.blocks:
            picture = picture + block(picture, training=training)
        return ops.reshape(picture + self.last(picture), (-1, features.shape[1]))

    def _branch(self, *channels: int) -> keras.Sequential:
        """Convolutions with batch norm, and leaky ReLU between them. The output starts at zero."""
        stack = [keras.Input(self.picture)]
        for number, count in enumerate(channels, 1):
            last = number == len(channels)
            stack.append(layers.Conv2D(count, 3, padding="same"))
            stack.append(layers.BatchNormalization(momentum=0.95, gamma_initializer="zeros" if last else "ones"))
            stack += [] if last else [layers.LeakyReLU(_LEAK)]
        return keras.Sequential(stack)
