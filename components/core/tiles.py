"""Convolutions over tiles of eight antennas or beams, on which the anti-aliasing paper's networks run.

A tile is [position, 8, channel], where the position is a subcarrier or a delay. Complex values are two channels.
"""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from .arrays import Array, like, namespace, to_complex
from .errors import CsiloopError
from .geometry import Panel

TILE = 8
# The power, relative to the mean over all bins, below which the networks see no detail.
POWER_FLOOR = 0.01

# A convolution: its size across the tile, its size along it, and its output channels.
Convolution = tuple[int, int, int]


def row_order(panel: Panel) -> np.ndarray:
    """The ports row by row, so that neighbours in a tile are neighbours in azimuth."""
    return np.arange(panel.ports).reshape(-1, panel.columns, panel.rows).swapaxes(1, 2).ravel()


def beam_order(panel: Panel) -> np.ndarray:
    """The beams row by row, with broadside in the middle of each row."""
    return np.fft.fftshift(row_order(panel).reshape(-1, panel.columns), axes=1).ravel()


def to_planes(x: Array) -> Array:
    """Complex [...] -> real [..., 2]."""
    xp = namespace(x)
    return xp.stack([xp.real(x), xp.imag(x)], axis=-1)


def from_planes(planes: Array) -> Array:
    """Real [..., 2] -> complex [...]."""
    return to_complex(planes[..., 0], planes[..., 1])


def level(relative_power: Array) -> Array:
    """The log scale on which networks read powers: 0 for silence, 1.15 at the mean, about 3 at a strong path."""
    return namespace(relative_power).log1p(relative_power * (1 / POWER_FLOOR)) / 4


def real_form(matrix: np.ndarray) -> np.ndarray:
    """A complex matrix [n, m] as a real one [2n, 2m] for `times`, which TensorFlow multiplies several times faster."""
    return (np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, 1], [-1, 0]])).astype(np.float32)


def times(planes: Array, matrix: Array) -> Array:
    """Multiplies planes by a `real_form` matrix: [batch, row, n, 2] -> [batch, row, m, 2]."""
    xp = namespace(planes)
    product = xp.matmul(xp.reshape(planes, (-1, matrix.shape[0])), like(matrix, planes))
    return xp.reshape(product, (-1, planes.shape[1], matrix.shape[1] // 2, 2))


def to_tiles(x: Array) -> Array:
    """[batch, row, position, channel] -> [batch·tile, position, 8, channel]. Zeros fill the last tile."""
    xp = namespace(x)
    if spare := -x.shape[1] % TILE:
        x = xp.pad(x, ((0, 0), (0, spare), (0, 0), (0, 0)))
    return xp.transpose(xp.reshape(x, (-1, TILE, *x.shape[2:])), (0, 2, 1, 3))


def from_tiles(tiles: Array, rows: int) -> Array:
    """The inverse of `to_tiles`."""
    xp = namespace(tiles)
    x = xp.reshape(xp.transpose(tiles, (0, 2, 1, 3)), (-1, rows + -rows % TILE, tiles.shape[1], tiles.shape[3]))
    return x[:, :rows] if rows % TILE else x


class ConvStack(keras.layers.Layer):
    """Convolutions that keep the size of a tile, with `activation` between them and none after the last.

    A stored kernel is multiplied by `pace`/√fan-in before use, so that one learning rate suits every layer. A `pace`
    below 1 makes the stack learn more slowly.
    """

    def __init__(
        self, channels: int, layers: Sequence[Convolution], activation: str, bias: bool = True, pace: float = 1.0
    ) -> None:
        super().__init__()
        self.activation = keras.activations.get(activation)
        self.kernels, self.biases, self.scales = [], [], []
        for across, along, width in layers:
            if width < 1:
                raise CsiloopError(f"a layer needs at least one channel, not {width}")
            normal = keras.initializers.RandomNormal(stddev=1 / pace)
            self.kernels.append(self.add_weight(shape=(along, across, channels, width), initializer=normal))
            self.scales.append(pace / float(np.sqrt(along * across * channels)))
            if bias:
                self.biases.append(self.add_weight(shape=(width,), initializer="zeros"))
            channels = width
        self.pace = pace
        self.built = True

    def start_as(self, layer: int, matrix: np.ndarray, bias: float = 0.0) -> None:
        """Makes a layer's first output channels `input @ matrix + bias`, point by point. `matrix` is [in, out]."""
        kernel = np.array(ops.convert_to_numpy(self.kernels[layer]))
        inputs, outputs = matrix.shape
        kernel[..., :outputs] = 0
        kernel[kernel.shape[0] // 2, kernel.shape[1] // 2, :inputs, :outputs] = matrix / self.scales[layer]
        self.kernels[layer].assign(kernel)
        if bias:
            self.biases[layer].assign(np.float32(bias / self.pace) * (np.arange(kernel.shape[3]) < outputs))

    def call(self, x: Array, training: bool = False) -> Array:
        """[tile, position, 8, channel] -> the same with the last layer's channels."""
        for index, (kernel, scale) in enumerate(zip(self.kernels, self.scales, strict=True)):
            x = self.activation(x) if index else x
            bias = self.biases[index] * self.pace if self.biases else None
            narrow = min(kernel.shape[2:]) < 16 or kernel.shape[1] > 3
            x = _folded_conv(x, kernel * scale, bias) if training and narrow else _conv(x, kernel * scale, bias)
        return x


def residual_stack(channels: int, layers: Sequence[Convolution], activation: str, pace: float = 1.0) -> ConvStack:
    """A stack whose output is zero before training, to be added to an estimate as a correction."""
    stack = ConvStack(channels, layers, activation, pace=pace)
    stack.start_as(-1, np.zeros((1, layers[-1][2])))
    return stack


def _conv(x: Array, kernel: Array, bias: Array | None) -> Array:
    x = ops.conv(x, kernel, padding="same", data_format="channels_last")
    return x if bias is None else x + bias


def _folded_conv(x: Array, kernel: Array, bias: Array | None) -> Array:
    """`_conv`, with the tile's rows moved into the channels: more arithmetic, but narrow layers train faster."""
    along, across, channels, width = kernel.shape
    bands = np.stack([np.eye(TILE, k=across // 2 - shift, dtype=np.float32) for shift in range(across)])
    kernel = ops.reshape(ops.einsum("sab,wsio->waibo", bands, kernel), (1, along, TILE * channels, TILE * width))
    folded = ops.reshape(x, (-1, 1, x.shape[1], TILE * channels))
    folded = _conv(folded, kernel, None if bias is None else ops.tile(bias, [TILE]))
    return ops.reshape(folded, (-1, x.shape[1], TILE, width))
