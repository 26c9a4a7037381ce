"""Codecs and upsamplers from plain NumPy functions.

A function asks for what it needs by the names of its parameters. Its other parameters are the method's options.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from .core.arrays import to_numpy
from .core.catalog import Reports
from .core.errors import CsiloopError, unknown_name
from .feedback.base import ChannelCodec, Codec, PrecoderCodec
from .upsamplers.base import Observation, Upsampler

Function = Callable[..., np.ndarray]


@functools.cache
def numpy_upsampler(function: Function) -> type[Upsampler]:
    """An upsampler class from `function(pilots, ...)`, which returns [batch, rx, port, subcarrier].

    It may also take `uplink`, `noise_var`, `uplink_noise_var` and `ssb`, as in `Observation`, and `panel` and `grid`.
    """
    options = _options([function], (*Observation._fields, "panel", "grid"))

    def __init__(self: Any, panel: Any, grid: Any, **given: Any) -> None:
        Upsampler.__init__(self, panel, grid)
        _store_options(self, options | given)

    def upsample(self: Any, observation: Observation) -> np.ndarray:
        arrays: dict[str, Any] = {name: None if x is None else to_numpy(x) for name, x in observation._asdict().items()}
        return _call(function, arrays["pilots"], arrays | self.arguments | {"panel": self.panel, "grid": self.grid})

    asked = inspect.signature(function).parameters
    members = {"upsample": upsample, "needs_uplink": "uplink" in asked, "needs_noise_var": "noise_var" in asked}
    return _make_class(Upsampler, function.__name__, function, __init__, options, members)


def numpy_codec(
    encode: Function, decode: Function, reports: Reports = "channel", name: str | None = None
) -> type[Codec]:
    """A codec class from `encode(report, ...)`, which returns [batch, bit] of 0 and 1, and `decode(bits, ...)`.

    Both may take `panel` and `shape`, which is one report's (stream, port, frequency), and `decode` may take `uplink`.
    `num_bits` is the length of what `encode` returns, which must be the same for every report.
    """
    bases: dict[str, Any] = {"channel": ChannelCodec, "precoders": PrecoderCodec}
    if reports not in bases:
        raise unknown_name("kind of report", reports, bases)
    streams = "rx_antennas" if reports == "channel" else "rank"
    options = {streams: 1} | _options([encode, decode], ("panel", "shape", "uplink"))

    def __init__(self: Any, panel: Any, frequencies: int, **given: Any) -> None:
        bases[reports].__init__(self, panel, frequencies, given.get(streams, 1))
        _store_options(self, options | given)
        probe = np.random.default_rng(0).normal(size=(1, self.streams, panel.ports, frequencies, 2))
        bits = self.to_bits(probe.astype(np.float32).view(np.complex64)[..., 0])
        self.check_result(bits, batch=1, bit=None)
        self.report_bits = bits.shape[1]

    def known(self: Any) -> dict[str, Any]:
        return self.arguments | {"panel": self.panel, "shape": (self.streams, self.panel.ports, self.frequencies)}

    def from_bits(self: Any, bits: np.ndarray, uplink: np.ndarray | None) -> np.ndarray:
        return _call(decode, bits, known(self) | {"uplink": uplink})

    members = {
        "needs_uplink": "uplink" in inspect.signature(decode).parameters,
        "num_bits": property(lambda self: self.report_bits),
        "to_bits": lambda self, report: _call(encode, report, known(self)),
        "from_bits": from_bits,
    }
    return _make_class(bases[reports], name or encode.__name__, encode, __init__, options, members)


def _options(functions: list[Function], provided: Collection[str]) -> dict[str, Any]:
    options = {}
    for function in functions:
        for name, parameter in list(inspect.signature(function).parameters.items())[1:]:
            if name not in provided and parameter.default is parameter.empty:
                raise CsiloopError(f"{function.__name__}: give {name!r} a default, or name it {' or '.join(provided)}")
            if name not in provided:
                options[name] = parameter.default
    return options


def _store_options(layer: Any, options: dict[str, Any]) -> None:
    # Setting attributes in the usual way would let Keras wrap lists and dictionaries in its own types.
    vars(layer).update(options, arguments=options)


def _call(function: Function, first: np.ndarray, known: Mapping[str, Any]) -> np.ndarray:
    # Copies, since other chains read the same arrays and a function may well work in place.
    wanted = list(inspect.signature(function).parameters)[1:]
    return np.asarray(function(first.copy(), **{name: copy.copy(known[name]) for name in wanted}))


def _make_class(
    base: type, name: str, function: Function, init: Any, options: dict[str, Any], members: dict[str, Any]
) -> Any:
    """The subclass, with the options in its constructor's signature, where scenarios and Keras look for them."""
    fixed = list(inspect.signature(init).parameters.values())[:3]
    keywords = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=value) for key, value in options.items()]
    init.__signature__ = inspect.Signature([*fixed, *keywords])
    return type(
        name, (base,), members | {"__init__": init, "__module__": function.__module__, "__doc__": function.__doc__}
    )
