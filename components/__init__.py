"""Predictors, codecs and upsamplers as Keras layers, with the geometry and metrics that they share.

Keras is loaded when the first layer is asked for, not on import.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .core.catalog import CODECS, PREDICTORS, UPSAMPLERS
from .core.errors import CsiloopError
from .core.geometry import Panel
from .core.grid import PilotGrid
from .factory import make_codec, make_predictor, make_upsampler

if TYPE_CHECKING:
    from .core.learned import Example, Learned
    from .feedback.base import ChannelCodec, Codec, PrecoderCodec
    from .functions import numpy_codec, numpy_upsampler
    from .losses import MetricLoss
    from .networks import KerasCodec, KerasUpsampler
    from .predictors.base import Predictor
    from .upsamplers.base import Observation, Upsampler

_NEEDS_KERAS = {
    "ChannelCodec": ".feedback.base",
    "Codec": ".feedback.base",
    "PrecoderCodec": ".feedback.base",
    "Example": ".core.learned",
    "KerasCodec": ".networks",
    "KerasUpsampler": ".networks",
    "Learned": ".core.learned",
    "MetricLoss": ".losses",
    "Observation": ".upsamplers.base",
    "Predictor": ".predictors.base",
    "Upsampler": ".upsamplers.base",
    "numpy_codec": ".functions",
    "numpy_upsampler": ".functions",
}

__all__ = [
    "CODECS",
    "PREDICTORS",
    "UPSAMPLERS",
    "ChannelCodec",
    "Codec",
    "CsiloopError",
    "Example",
    "KerasCodec",
    "KerasUpsampler",
    "Learned",
    "MetricLoss",
    "Observation",
    "Panel",
    "PilotGrid",
    "PrecoderCodec",
    "Predictor",
    "Upsampler",
    "make_codec",
    "make_predictor",
    "make_upsampler",
    "numpy_codec",
    "numpy_upsampler",
]


def __getattr__(name: str) -> Any:
    if name not in _NEEDS_KERAS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_NEEDS_KERAS[name], __name__), name)
