"""EVCsiNet (Liu, Tian, Xiao, Jin, Liu and Shen, 2021), as the PCA paper uses it. The widths are our own."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..core.arrays import Array, namespace
from ..core.geometry import Panel
from ..core.tiles import from_planes, to_planes
from ..core.transforms import from_beams, to_beams
from .base import PrecoderCodec
from .bottleneck import Bottleneck, BottleneckAutoencoder
from .eigenvectors import align_subbands, phases

_BLOCK_CHANNELS = 16


class EVCsiNet(BottleneckAutoencoder, PrecoderCodec):
    """A dense encoder `width` units wide, and a decoder of residual convolutions along the subbands, for each layer.

    The PCA paper has 15 `blocks` and the original 27. `bits` defaults to four for each latent, plus the beam.
    """

    compiles = True

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rank: int = 1,
        bits: int | None = None,
        blocks: int = 15,
        latents: int = 90,
        width: int = 48,
        nested: bool = False,
        centered: bool = False,
    ) -> None:
        super().__init__(panel, frequencies, rank)
        self.blocks, self.width = blocks, width
        self._set_budget(bits, latents, 2 * panel.ports * frequencies, nested, centered)
        self.adopt(EVCsiNetNetwork(panel.ports, frequencies, latents, blocks, width))

    def fits(self) -> dict[str, Any]:
        return super().fits() | {"subbands": self.frequencies, "blocks": self.blocks, "width": self.width}

    def normalize(self, streams: Array) -> tuple[Array, None]:
        return align_subbands(streams), None

    def to_features(self, streams: Array) -> Array:
        xp, beams = namespace(streams), to_beams(streams, self.panel)
        # The band's common phase is still free. Choose it to make the strongest beam real; centring puts that first.
        wideband = xp.sum(beams, axis=2)
        strongest = xp.argmax(xp.abs(wideband), axis=1)[:, None]
        reference = wideband[:, :1] if self.centered else xp.take_along_axis(wideband, strongest, axis=1)
        beams = beams * xp.conj(phases(reference))[..., None]
        return xp.reshape(to_planes(xp.swapaxes(beams, 1, 2)), (-1, 2 * self.panel.ports * self.frequencies))

    def from_features(self, features: Array, gain: None) -> Array:
        xp = namespace(features)
        beams = from_planes(xp.reshape(features, (-1, self.frequencies, self.panel.ports, 2)))
        return from_beams(xp.swapaxes(beams, 1, 2), self.panel)

    def errors(self, estimate: Array, truth: Array) -> Array:
        """1 − SGCS."""
        estimate, truth = (ops.reshape(x, (-1, self.frequencies, 2 * self.panel.ports)) for x in (estimate, truth))
        quarter_turn = np.kron(np.eye(self.panel.ports), [[0, 1], [-1, 0]]).astype(np.float32)
        inner = sum(ops.square(ops.sum(estimate * x, axis=-1)) for x in (truth, ops.matmul(truth, quarter_turn)))
        return 1 - ops.mean(inner / (ops.sum(ops.square(estimate), axis=-1) + 1e-12), axis=1)


class EVCsiNetNetwork(keras.layers.Layer):
    """Works on [subband, 2·beam]. Every non-linear branch starts at zero, so the network starts as a linear code."""

    def __init__(self, ports: int, subbands: int, latents: int, blocks: int, width: int) -> None:
        super().__init__()
        self.subbands, self.channels = subbands, 2 * ports
        size = subbands * self.channels
        self.hidden = GatedBranch(size + 1, width, latents)
        self.bottleneck = Bottleneck(size, latents)
        self.unfold = GatedBranch(latents + 1, width, size)
        self.blocks = [GatedBranch(3 * self.channels, _BLOCK_CHANNELS, self.channels) for _ in range(blocks)]
        self.built = True

    def encoder(self, features: Array, widths: Array, training: bool) -> Array:
        correction = self.hidden(_with_rate(features * self.channels**0.5, widths))
        return self.bottleneck.squeeze(features, widths, correction)

    def decoder(self, quantized: Array, widths: Array, training: bool) -> Array:
        latents = self.bottleneck.standardized(quantized, widths)
        x = self.bottleneck.expand(latents) * self.channels**0.5 + self.unfold(_with_rate(latents, widths))
        x = ops.reshape(x, (-1, self.subbands, self.channels))
        for block in self.blocks:
            # A convolution over three subbands, as one matrix product, which is what a CPU does fastest.
            padded = ops.pad(x, ((0, 0), (1, 1), (0, 0)))
            x = x + block(ops.concatenate([padded[:, :-2], x, padded[:, 2:]], axis=-1))
        return ops.reshape(x, (-1, self.subbands * self.channels))


class GatedBranch(keras.layers.Layer):
    """Two dense layers with `hidden` gated units between them. The output starts at zero."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.inner, self.outer = layers.Dense(2 * hidden), layers.Dense(outputs, kernel_initializer="zeros")
        self.inner.build((None, inputs))
        self.outer.build((None, hidden))
        self.built = True

    def call(self, x: Array) -> Array:
        values, gates = ops.split(self.inner(x), 2, axis=-1)
        return self.outer(values * ops.sigmoid(gates))


def _with_rate(x: Array, widths: Array) -> Array:
    """[batch, n] -> [batch, n + 1], with the logarithm of the bits per latent."""
    rate = ops.log(ops.mean(widths, axis=1, keepdims=True))
    return ops.concatenate([x, ops.zeros_like(x[:, :1]) + rate], axis=1)
