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

    def apply(self, kernel: Array, *parts: Array) -> Array:
        """Convolves the maps of all `parts` with `kernel`, which is this layer's, as an array or a tensor."""
        xp, size, reach = namespace(kernel), parts[0].shape[-1], self.taps // 2
        x = xp.concatenate(parts, axis=0) if len(parts) > 1 else parts[0]
        if reach:
            wrapped = xp.concatenate([x[..., -reach:], x, x[..., :reach]], axis=-1)
            x = xp.concatenate([wrapped[..., tap : tap + size] for tap in range(self.taps)], axis=0)
        return xp.reshape(xp.matmul(kernel, xp.reshape(x, (x.shape[0], -1))), (kernel.shape[0], -1, *x.shape[2:]))


class Stage(keras.layers.Layer):
    """Reads maps of each beam and maps that all beams share, and gives `outputs` maps for each beam.

    Most of its weights work on the shared maps, which are many times smaller.
    """

    def __init__(
        self, beam_maps: int, shared_maps: int, outputs: int, width: int, shared_width: int, first: bool
    ) -> None:
        super().__init__()
        self.read = DelayConvolution(beam_maps, width, taps=5)
        self.recall = None if first else DelayConvolution(width, width, gain=0.5)
        self.shared_read = DelayConvolution(shared_maps + 2 * width + 1, shared_width, taps=5, gain=1.4)
        self.shared_context = DelayConvolution(shared_width, shared_width, gain=0.5)
        self.shared_mix = DelayConvolution(shared_width, shared_width, taps=3, gain=1.4)
        self.shared_write = DelayConvolution(shared_width + 1, 2 * width + outputs, gain=0.5)
        self.across = DelayConvolution(2 * width, width)
        self.mix = DelayConvolution(2 * width, width)
        self.write = DelayConvolution(width + beam_maps, outputs, gain=0)
        self.width = width
        self.built = True

    def apply(self, maps: Array, shared: Array, memory: Array | None) -> tuple[Array, Array]:
        """The output maps, and the memory for the next stage."""
        xp, width = namespace(maps), self.width
        # Reading the weights one after another is several times faster than reading each when it is needed.
        kernels = {id(kernel): like(kernel, maps) for kernel in self.weights}
        # NumPy's maximum is faster against a row than against a number.
        zeros = like(np.zeros(maps.shape[-1], np.float32), maps)

        def convolved(layer: DelayConvolution, *parts: Array) -> Array:
            return layer.apply(kernels[id(layer.kernel)], *parts)

        hidden = convolved(self.read, maps)
        if self.recall is not None:
            hidden += convolved(self.recall, memory)

        ones = xp.ones_like(shared[:1])
        directions = xp.mean(xp.maximum(hidden, zeros), axis=2, keepdims=True)
        pooled = [xp.mean(directions, axis=3, keepdims=True), xp.max(directions, axis=3, keepdims=True)]
        common = xp.maximum(convolved(self.shared_read, shared, *pooled, ones), zeros)
        context = convolved(self.shared_context, xp.mean(common, axis=-1, keepdims=True))
        common = xp.maximum(convolved(self.shared_mix, common) + context, zeros)
        common = convolved(self.shared_write, common, ones)

        hidden = xp.maximum(hidden + common[width : 2 * width], zeros)
        hidden = convolved(self.mix, hidden, beside(hidden))
        hidden += convolved(self.across, directions, beside(directions)) + common[:width]
        hidden = xp.maximum(hidden, zeros)
        return convolved(self.write, hidden, maps) + 0.1 * common[2 * width :], hidden


class PriorNetwork(keras.layers.Layer):
    """One `Stage` for each Wiener solve, given as how many beam maps and shared maps it reads, and writes."""

    def __init__(self, sizes: list[tuple[int, int, int]], width: int, shared_width: int) -> None:
        super().__init__()
        self.stages = [Stage(*counts, width, shared_width, first=not number) for number, counts in enumerate(sizes)]
        self.built = True


def beside(x: Array) -> Array:
    """The mean of the two neighbouring directions."""
    shifted = np.roll(np.eye(x.shape[-2], dtype=np.float32), 1, axis=0)
    return namespace(x).matmul(like(0.5 * (shifted + shifted.T), x), x)
