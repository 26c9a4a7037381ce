"""CsiNet (Wen, Shih and Jin, 2018), as the PCA paper uses it."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..core.arrays import Array, like, namespace, power, scaled
from ..core.geometry import Panel
from ..core.tiles import from_planes, to_planes
from .base import ChannelCodec
from .bottleneck import Bottleneck, BottleneckAutoencoder
from .quantizers import split_gain
from .taps import TapWindow

_LEAK = 0.3


class CsiNet(BottleneckAutoencoder, ChannelCodec):
    """A convolutional autoencoder on the beam-delay image of `taps` taps, for each UE antenna.

    114 latents for 25 taps, or 74 for 5, match the paper's overheads. `bits` defaults to four for each latent, plus
    the gain and the beam. The estimates must be evenly spaced.
    """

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
        self._set_budget(bits, latents, 2 * panel.ports * taps, nested, centered)
        # Neighbours in azimuth become neighbours in the image, with broadside in the middle.
        beams = np.arange(panel.ports).reshape(panel.polarizations, panel.columns, panel.rows)
        self._beams = panel.beam_matrix()[np.fft.fftshift(beams, axes=1).swapaxes(1, 2).ravel()]
        self.adopt(CsiNetNetwork(panel.ports, taps, latents))

    def fits(self) -> dict[str, Any]:
        return super().fits() | {"taps": self.taps}

    def truncate(self, report: np.ndarray) -> np.ndarray:
        """The report with only the kept taps: the best that any network can deliver."""
        return self.window.restore(self.window.keep(report))

    def distortion(self, bits: np.ndarray, state: None = None) -> np.ndarray:
        """The power that the decoded report lacks, which is the error of a decoder trained for least squares."""
        sent = self.mean_sent_power(bits)
        return np.maximum(sent - power(self.decode(bits)).mean(axis=(1, 2, 3), dtype=float), 0.01 * sent)

    def normalize(self, streams: Array) -> tuple[Array, Array]:
        streams, gain = split_gain(streams)
        return self.window.keep(streams), gain

    def to_features(self, streams: Array) -> Array:
        image = to_planes(like(self._beams, streams) @ streams)
        return namespace(image).reshape(image, (-1, 2 * self.panel.ports * self.taps))

    def from_features(self, features: Array, gain: Array) -> Array:
        image = from_planes(namespace(features).reshape(features, (-1, self.panel.ports, self.taps, 2)))
        return self.window.restore(scaled(like(self._beams.conj().T, image) @ image, gain[:, None, None]))

    def errors(self, estimate: Array, truth: Array) -> Array:
        return ops.sum(ops.square(estimate - truth), axis=1) / self.panel.ports


class CsiNetNetwork(keras.layers.Layer):
    """3×3→2 and dense; then dense, two residual blocks of 3×3→8, 16, 2, and a last 3×3→2.

    The first and last convolutions have a shortcut too, so that the network can start as a linear code.
    """

    def __init__(self, beams: int, taps: int, latents: int) -> None:
        super().__init__()
        self.image = (beams, taps, 2)
        self.first = self._branch(2)
        self.bottleneck = Bottleneck(2 * beams * taps, latents)
        self.blocks = [self._branch(8, 16, 2), self._branch(8, 16, 2)]
        self.last = layers.Conv2D(2, 3, padding="same", kernel_initializer="zeros")
        self.last.build((None, *self.image))
        self.built = True

    def encoder(self, features: Array, widths: Array, training: bool) -> Array:
        image = ops.reshape(features, (-1, *self.image))
        image = image + ops.leaky_relu(self.first(image, training=training), _LEAK)
        return self.bottleneck.squeeze(ops.reshape(image, (-1, features.shape[1])), widths)

    def decoder(self, quantized: Array, widths: Array, training: bool) -> Array:
        features = self.bottleneck.expand(self.bottleneck.standardized(quantized, widths))
        image = ops.reshape(features, (-1, *self.image))
        for block in self.blocks:
            image = image + block(image, training=training)
        return ops.reshape(image + self.last(image), (-1, features.shape[1]))

    def _branch(self, *channels: int) -> keras.Sequential:
        """Convolutions with batch norm, and leaky ReLU between them. The output starts at zero."""
        stack = [keras.Input(self.image)]
        for number, count in enumerate(channels, 1):
            last = number == len(channels)
            stack.append(layers.Conv2D(count, 3, padding="same"))
            stack.append(layers.BatchNormalization(momentum=0.95, gamma_initializer="zeros" if last else "ones"))
            stack += [] if last else [layers.LeakyReLU(_LEAK)]
        return keras.Sequential(stack)
