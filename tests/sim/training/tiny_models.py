"""Small trainable methods with known optima."""

import keras
import numpy as np
from keras import ops

from csiloop.components import ChannelCodec, KerasCodec, KerasUpsampler, Learned, Upsampler
from csiloop.components.core.arrays import to_numpy


class Gain(Learned, Upsampler):
    """Holds each pilot, times one learned gain. With noise σ² on every subcarrier the best gain is 1 / (1 + σ²)."""

    def __init__(self, panel, grid, normalized=False):
        super().__init__(panel, grid)
        self.normalized = normalized
        layers = [keras.layers.BatchNormalization(momentum=0.5)] * normalized
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        self.adopt(keras.Sequential([keras.Input((1,)), *layers, dense]))

    def upsample(self, observation):
        gain = float(to_numpy(self.network(np.ones((1, 1), np.float32)))[0, 0])
        return gain * np.repeat(to_numpy(observation.pilots), self.grid.pilot_step, axis=-1)

    def training_inputs(self, example, rng):
        held = np.repeat(example.source, self.grid.pilot_step, axis=-1)
        return {name: x.reshape(len(x), -1).view(np.float32) for name, x in (("x", held), ("y", example.target))}

    def training_loss(self, inputs, training):
        estimate = ops.reshape(self.network(ops.reshape(inputs["x"], (-1, 1)), training=training), inputs["y"].shape)
        return 2 * ops.mean(ops.square(estimate - inputs["y"]), axis=1)


class Poisoned(Gain):
    """A share of its training batches hold a NaN."""

    def __init__(self, panel, grid, normalized=False, share=0.3):
        super().__init__(panel, grid, normalized)
        self.share = share

    def training_inputs(self, example, rng):
        return super().training_inputs(example, rng) | {"poison": np.full(len(example.source), rng.random(), "float32")}

    def training_loss(self, inputs, training):
        factor = ops.where(inputs["poison"] < self.share, np.nan, 1.0)[:, None] if training else 1.0
        return super().training_loss(inputs | {"x": inputs["x"] * factor}, training)


class Overfits(Gain):
    """Trains towards a gain of 3, past the one that validation wants."""

    def training_loss(self, inputs, training):
        return super().training_loss(inputs | {"y": inputs["y"] * (3.0 if training else 1.0)}, training)


class Affine(KerasUpsampler):
    needs_uplink = True

    def __init__(self, panel, grid, bias=True):
        super().__init__(panel, grid)
        self.bias = bias
        pilots, uplink = (keras.Input((panel.ports, tones, 2)) for tones in (grid.pilots, len(grid.uplink)))
        joined = keras.layers.Reshape((panel.ports, -1))(keras.layers.Concatenate(2)([pilots, uplink]))
        band = keras.layers.Dense(2 * grid.subcarriers, use_bias=bias, kernel_initializer="zeros")(joined)
        self.adopt(keras.Model([pilots, uplink], keras.layers.Reshape((panel.ports, -1, 2))(band)))


class LinearCode(KerasCodec, ChannelCodec):
    def __init__(self, panel, frequencies, rx_antennas=1):
        super().__init__(panel, frequencies, rx_antennas)
        encoder = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(8, "tanh")])
        self.adopt_pair(encoder, keras.layers.Dense(2 * panel.ports * frequencies), latent_bits=5)
