"""What a codec or an upsampler adds in order to be trained and to have checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import keras
import numpy as np

from .arrays import Array
from .checkpoint import Checkpoint
from .errors import CsiloopError


@dataclass(frozen=True)
class Example:
    """A batch of training users, each at unit mean power.

    `source` is what the layer is given and `target` what it should return. For an upsampler they are the pilots
    [batch, rx, port, pilot] and the channel [batch, rx, port, subcarrier]; for a codec, the UE's estimate and its
    noiseless value, [batch, rx or layer, port, frequency]. `uplink` is [batch, rx, port, srs tone] and the noise
    variances are [batch].
    """

    source: np.ndarray
    target: np.ndarray
    uplink: np.ndarray | None
    noise_var: np.ndarray
    uplink_noise_var: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields by name, without an uplink that is absent."""
        return {name: values for name, values in vars(self).items() if values is not None}


def root_loss(error: Array) -> Array:
    """The root of each user's NMSE ratio, [batch], so that the few hardest users do not dominate the gradient."""
    return keras.ops.sqrt(error + 3e-4)


class Learned:
    """Mixin for a component with weights. Its constructor ends with `self.adopt(network)`.

    All weights live in `network`, so layers made for different panels or grids can share them during training.
    Two methods are optional. `start_from(inputs)` sets the first weights from the `training_inputs` of many users,
    and `finish_training(examples)` derives tables or statistics from the final weights and an endless run of batches.
    """

    # Whether XLA speeds up a training step. On a CPU it slows convolutions down.
    compiles: ClassVar[bool] = False
    # The keys of `fits` in which the systems of one training may differ. The checkpoint then lists their values.
    mixed_fits: ClassVar[tuple[str, ...]] = ()
    # The checkpoint that the weights came from. A study reads there which users they were trained on.
    checkpoint: str | Path | None = None

    def adopt(self: Any, network: keras.layers.Layer) -> None:
        """Takes a built layer as this component's network."""
        self.network = network
        if not hasattr(self, "trained"):
            # A weight rather than an attribute, so that Keras saves and loads it with the others.
            self.trained = self.add_weight(shape=(), initializer="zeros", trainable=False, name="trained")

    def fits(self) -> dict[str, Any]:
        """What the weights are tied to, as JSON values. A checkpoint serves the layers whose answer equals its own."""
        return {}

    def misfits(self, checkpoint: Checkpoint) -> list[str]:
        """How this layer differs from those that the checkpoint was trained for. It is served if there is nothing."""
        differences = []
        for key, wanted in self.fits().items():
            stored = checkpoint.fits.get(key)
            served = stored if key in self.mixed_fits and isinstance(stored, list) else [stored]
            if wanted not in served:
                differences.append(f"{key} {' or '.join(map(str, served))}, not {wanted}")
        return differences

    def current_weights(self, stored: list[np.ndarray]) -> list[np.ndarray]:
        """A checkpoint's weights as today's network holds them. Override it if the network has grown since."""
        return stored

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Prepares a batch for `training_loss`, in NumPy. Each array has the batch first and a fixed shape."""
        raise NotImplementedError

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        """The loss of each sample, [batch], in `keras.ops`. With `training` false it is the validation score."""
        raise NotImplementedError

    def mark_trained(self: Any) -> None:
        self.trained.assign(1.0)

    def require_trained(self: Any) -> None:
        try:
            trained = float(keras.ops.convert_to_numpy(self.trained))
        except (NotImplementedError, TypeError):  # inside a traced graph the weight has no value yet
            return
        if not trained:
            raise CsiloopError(f"{type(self).__name__} is untrained; give it a checkpoint from `csiloop train`")


def shared_fits(layers: Sequence[Learned]) -> dict[str, Any]:
    """What the checkpoint of a network that these layers share records as its `fits`."""
    fits = layers[0].fits()
    for key in layers[0].mixed_fits:
        if len(values := sorted({layer.fits()[key] for layer in layers})) > 1:
            fits[key] = values
    return fits
