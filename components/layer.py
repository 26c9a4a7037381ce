"""What codecs and upsamplers share as Keras layers."""

import inspect
from dataclasses import asdict
from typing import Any, Self

import keras

from .arrays import Array
from .errors import CsiloopError
from .geometry import Panel
from .grid import PilotGrid


class Component(keras.layers.Layer):
    """A layer that keeps each constructor argument under the same name, from which it is saved and rebuilt."""

    def __init__(self, panel: Panel) -> None:
        super().__init__(autocast=False)
        self.panel = panel

    def __init_subclass__(cls) -> None:
        keras.saving.register_keras_serializable("csiloop")(cls)

    def build(self, *_shapes: Any) -> None:
        """Nothing to do: every weight is made in the constructor."""

    def get_config(self) -> dict[str, Any]:
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        config = {name: getattr(self, name) for name in names} | {"panel": asdict(self.panel)}
        if isinstance(grid := config.get("grid"), PilotGrid):
            config["grid"] = asdict(grid) | {"ssb_beam": [str(weight) for weight in grid.ssb_beam]}
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = config | {"panel": Panel(**config["panel"])}
        if config.get("grid"):
            config["grid"] = PilotGrid(**config["grid"])
        return cls(**config)

    def check_shape(self, name: str, x: Array, **axes: int | None) -> None:
        """Refuses `x` unless it has the named axes, with the sizes that are given."""
        shape = tuple(x.shape)
        if len(shape) != len(axes) or any(
            want not in (None, got) for want, got in zip(axes.values(), shape, strict=True)
        ):
            wanted = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
            raise CsiloopError(f"{type(self).__name__} takes {name} as [{wanted}], not {list(shape)}")
