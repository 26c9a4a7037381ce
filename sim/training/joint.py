"""A chain's codec and upsampler as one model, trained together for the error of the whole band."""

import keras
import numpy as np

from csiloop.components import Example
from csiloop.components.core.arrays import Array
from csiloop.components.core.learned import root_loss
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
        return example.arrays()

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        """Each user's NMSE as a ratio, [batch]. Validation goes through real bits."""
        variances = inputs["noise_var"], inputs["uplink_noise_var"]
        estimate = self.loop.forward(inputs["source"], inputs.get("uplink"), *variances, training)
        error = squared_error_ratio(estimate, inputs["target"])
        # An entropy codec adds its code length.
        return root_loss(error) + sum(self.loop.codec.losses) if training else error
