"""The network of `wiener-net`: convolutions along the delay axis that correct a prior.

Maps are [channel, batch, mode, direction, delay]. With the channel first a convolution is one plain matrix product,
which NumPy and XLA both run at full speed.
"""

import keras
import numpy as np

from ...core.arrays import Array, like, namespace


class DelayConvolution(keras.layers.Layer):
    """A circular convolution along the last axis."""

    def __init__(self, inputs: int, outputs: int, taps: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.taps = taps
        start = keras.initializers.RandomNormal(stddev=gain / np.sqrt(inputs * taps)) if gain else "zeros"
        self.kernel = self.add_weight(shape=(outputs, taps * inputs), initializer=start)
        self.built = True

    def apply(self, x: Array) -> Array:
        xp = namespace(x)
        if self.taps > 1:
            size, reach = x.shape[-1], self.taps // 2
            wrapped = xp.concatenate([x[..., -reach:], x, x[..., :reach]], axis=-1)
            x = xp.concatenate([wrapped[..., tap : tap + size] for tap in range(self.taps)], axis=0)
        flat = xp.matmul(like(self.kernel, x), xp.reshape(x, (x.shape[0], -1)))
        return xp.reshape(flat, (flat.shape[0], -1, *x.shape[2:]))


class Stage(keras.layers.Layer):
    """Reads maps of each beam and maps that all beams share, and gives two maps: for the prior and for the noise.

    Most of its weights work on the shared maps, which are many times smaller.
    """

    def __init__(self, beam_maps: int, shared_maps: int, width: int, shared_width: int, first: bool) -> None:
        super().__init__()
        self.read = DelayConvolution(beam_maps, width, taps=5)
        self.recall = None if first else DelayConvolution(width, width, gain=0.5)
        self.shared_read = DelayConvolution(shared_maps + 2 * width + 1, shared_width, taps=5, gain=1.4)
        self.shared_context = DelayConvolution(shared_width, shared_width, gain=0.5)
        self.shared_mix = DelayConvolution(shared_width, shared_width, taps=3, gain=1.4)
        self.shared_write = DelayConvolution(shared_width + 1, 2 * width + 2, gain=0.5)
        self.across = DelayConvolution(2 * width, width)
        self.mix = DelayConvolution(2 * width, width)
        self.write = DelayConvolution(width + beam_maps, 2, gain=0)
        self.width = width
        self.built = True

    def apply(self, maps: Array, shared: Array, memory: Array | None) -> tuple[Array, Array]:
        """The two output maps, and the memory for the next stage."""
        xp, width = namespace(maps), self.width
        hidden = self.read.apply(maps)
        if self.recall is not None:
            hidden = hidden + self.recall.apply(memory)

        active = xp.maximum(hidden, 0)
        ones = xp.ones_like(shared[:1])
        directions = xp.mean(active, axis=2, keepdims=True)
        pooled = [xp.mean(directions, axis=3, keepdims=True), xp.max(directions, axis=3, keepdims=True)]
        common = xp.maximum(self.shared_read.apply(xp.concatenate([shared, *pooled, ones], axis=0)), 0)
        context = self.shared_context.apply(xp.mean(common, axis=-1, keepdims=True))
        common = xp.maximum(self.shared_mix.apply(common) + context, 0)
        common = self.shared_write.apply(xp.concatenate([common, ones], axis=0))

        across = self.across.apply(xp.concatenate([directions, beside(directions)], axis=0)) + common[:width]
        hidden = xp.maximum(hidden + common[width:-2], 0)
        hidden = xp.maximum(self.mix.apply(xp.concatenate([hidden, beside(hidden)], axis=0)) + across, 0)
        return self.write.apply(xp.concatenate([hidden, maps], axis=0)) + 0.1 * common[-2:], hidden


class PriorNetwork(keras.layers.Layer):
    """One `Stage` for each Wiener solve, given as the numbers of beam maps and of shared maps that it reads."""

    def __init__(self, inputs: list[tuple[int, int]], width: int, shared_width: int) -> None:
        super().__init__()
        self.stages = [Stage(*counts, width, shared_width, first=not number) for number, counts in enumerate(inputs)]
        self.built = True


def beside(x: Array) -> Array:
    """The mean of the two neighbouring directions."""
    xp = namespace(x)
    return 0.5 * (xp.roll(x, 1, axis=-2) + xp.roll(x, -1, axis=-2))
