"""A chain's codec and upsampler as one model, trained together for the error of the whole band."""

import keras
import numpy as np
from keras import ops

from csiloop.components import Example
from csiloop.components.core.arrays import Array
from csiloop.components.metrics import squared_error_ratio

from ..loop.feedback_loop import FeedbackLoop


class _Both(keras.layers.Layer):
    """Holds the weights of two layers."""

    def __init__(self, first: keras.layers.Layer, second: keras.layers.Layer) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.built = True


class JointModel:
    """Offers a trainer what a `Learned` layer does. Its examples have the pilots as source and the band as target."""

    compiles = False

    def __init__(self, loop: FeedbackLoop) -> None:
        self.loop, self.network, self.needs_uplink = loop, _Both(loop.codec, loop.upsampler), loop.needs_uplink

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(example).items() if values is not None}

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        """Each user's NMSE as a ratio, [batch]. Validation goes through real bits."""
        variances = inputs["noise_var"], inputs["uplink_noise_var"]
        estimate = self.loop.forward(inputs["source"], inputs.get("uplink"), *variances, training)
        error = squared_error_ratio(estimate, inputs["target"])
        # The root keeps the few hardest users from outweighing all the others. An entropy codec adds its code length.
        return ops.sqrt(error + 3e-4) + sum(self.loop.codec.losses) if training else error
