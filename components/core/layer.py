"""What predictors, codecs and upsamplers share as Keras layers."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import asdict
from numbers import Integral
from typing import Any, Self

import keras
import numpy as np

from .arrays import Array, to_numpy
from .catalog import catalog_name, check_values
from .errors import CsiloopError
from .geometry import Panel
from .grid import PilotGrid
from .torch_modules import adapt_torch_modules


class Component(keras.layers.Layer):
    """A stage of the feedback loop. It keeps each constructor argument under its own name, so Keras can save it."""

    def __init__(self, panel: Panel) -> None:
        super().__init__(autocast=False)
        self.panel = panel
        self.built = type(self).build is Component.build

    def __init_subclass__(cls) -> None:
        keras.saving.register_keras_serializable("csiloop")(cls)
        if listed := catalog_name(cls):
            cls.__init__ = _checking_options(cls.__init__, *listed)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if "torch" in sys.modules:
            adapt_torch_modules(getattr(self, name))

    def build(self, *_shapes: Any) -> None:
        """Nothing to do: every weight is made in the constructor."""

    def get_config(self) -> dict[str, Any]:
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        config = {name: getattr(self, name) for name in names} | {"panel": asdict(self.panel)}
        if isinstance(grid := config.get("grid"), PilotGrid):
            config["grid"] = asdict(grid) | {"ssb_beam": [str(weight) for weight in grid.ssb_beam]}
        return config | {"keras_layer": {"name": self.name, "trainable": self.trainable}}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = config | {"panel": Panel(**config["panel"])}
        if config.get("grid"):
            config["grid"] = PilotGrid(**config["grid"])
        attributes = config.pop("keras_layer", {})
        layer = cls(**config)
        for name, value in attributes.items():
            setattr(layer, name, value)
        return layer

    def whole_number(self, name: str, value: Any, least: int = 1) -> int:
        """The value of the option `name`, which is refused unless it is a whole number of at least `least`."""
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise CsiloopError(f"{type(self).__name__} takes {name} as a whole number from {least} up, not {value!r}")
        return int(value)

    def checked_noise_var(self, noise_var: Array, batch: Array, item: str) -> np.ndarray:
        """The variances as floats: one number, or one for each `item` of the `batch`."""
        variances = to_numpy(noise_var).astype(float)
        if variances.shape not in ((), np.shape(batch)[:1]) or not (np.isfinite(variances) & (variances >= 0)).all():
            raise CsiloopError(f"noise_var is finite and at least 0: one number, or one for each {item}")
        return variances

    def check_shape(self, name: str, x: Array, **axes: int | None) -> None:
        """Refuses the input `x` unless it has the named axes, with the sizes that are given."""
        if wanted := _misfit(x, axes):
            raise CsiloopError(f"{type(self).__name__} takes {name} as [{wanted}], not {list(x.shape)}")

    def check_result(self, x: Array, **axes: int | None) -> None:
        """Refuses a subclass's result of the wrong shape, which could otherwise be broadcast into a plausible score."""
        if wanted := _misfit(x, axes):
            raise CsiloopError(f"{type(self).__name__} returned {list(x.shape)}, and should return [{wanted}]")
        if isinstance(x, np.ndarray) and not np.isfinite(x).all():
            raise CsiloopError(f"{type(self).__name__} returned NaN or infinite values")


def _checking_options(constructor: Callable[..., None], kind: str, name: str) -> Any:
    """A built-in method's constructor, which first refuses the values that the catalogue rules out."""
    signature = inspect.signature(constructor)

    @functools.wraps(constructor)
    def checking(*arguments: Any, **keywords: Any) -> None:
        given = signature.bind(*arguments, **keywords).arguments
        check_values(kind, name, given)
        for option, value in given.items():
            if value is None and signature.parameters[option].default is not None:
                raise CsiloopError(f"{name} takes a value for {option}, not None")
        constructor(*arguments, **keywords)

    # Keras reads the signature without following `__wrapped__`.
    checking.__signature__ = signature  # type: ignore[attr-defined]
    return checking


def _misfit(x: Array, axes: dict[str, int | None]) -> str | None:
    """None if `x` has these axes, and otherwise their description. A traced tensor's unknown sizes fit any."""
    sizes = zip(axes.values(), x.shape, strict=False)
    if len(x.shape) == len(axes) and all(None in (want, got) or want == got for want, got in sizes):
        return None
    return ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
