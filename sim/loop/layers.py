"""Builds the layer that a scenario's or a recipe's entry asks for, in the shape that its system needs."""

import inspect
from dataclasses import dataclass
from typing import Any, Self

from csiloop.components import CsiloopError, Panel, PilotGrid, make_codec, make_predictor, make_upsampler
from csiloop.components.core.catalog import built_in
from csiloop.components.factory import check_options, method_class

from ..core.runtime import load_keras
from .settings import FeedbackSystem, MethodSettings
from .subbands import precoders_per_subband

_MAKERS: dict[str, Any] = {"predictor": make_predictor, "codec": make_codec, "upsampler": make_upsampler}


@dataclass(frozen=True)
class LayerSettings:
    """All that a predictor, a codec or an upsampler is built from, so equal settings can share one layer.

    `shape` is the number of frequencies, or an upsampler's grid. `system_options` are the options that follow from
    the system, such as the rank.
    """

    kind: str
    method: MethodSettings
    panel: Panel
    shape: int | PilotGrid
    system_options: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(cls, kind: str, method: MethodSettings, system: FeedbackSystem, rank: int = 1, ahead: float = 0) -> Self:
        """The settings of a method of this `kind` for `system`.

        Only a precoder codec depends on `rank`, and only a method that predicts on `ahead`, in report periods.
        """
        panel, grid = system.gnb.panel, system.grid
        if kind == "upsampler":
            return cls(kind, method, panel, grid)
        layer = layer_class(kind, method)
        predicts = kind == "predictor" or layer.predicts
        timing = (("ahead", ahead),) if predicts and "ahead" not in method.options else ()
        if kind == "predictor":
            return cls(kind, method, panel, grid.pilots, timing)
        if layer.reports == "channel":
            frequencies, options = grid.pilots, {"rx_antennas": system.ue.antennas}
        else:
            frequencies, options = int(system.feedback.subbands(grid)[0][-1]) + 1, {"rank": rank}
            if ports := method.beamformed_ports(panel):
                panel, options["ports"] = method.name.panel if method.is_ready else panel, ports
            elif getattr(layer, "selects_ports", False):
                raise CsiloopError(f"{method.label} selects ports; give it as fetype2, or from Python as a class")
            entry = built_in(kind, method.name)
            if entry and "precoders_per_subband" in set(entry.options) - method.options.keys():
                options["precoders_per_subband"] = precoders_per_subband(grid, system.feedback.span(grid)) or 1
        # A user's class that serves one stream need not take the argument.
        return cls(kind, method, panel, frequencies, (*(item for item in options.items() if item[1] > 1), *timing))

    def build(self) -> Any:
        """The layer, with its trained weights if it has any."""
        method, make = self.method, _MAKERS[self.kind]
        shape: Any = self.shape
        if method.is_ready:
            layer = self._ready()
        else:
            layer = make(method.name, self.panel, shape, method.checkpoint, **self._options())
        wanted = dict(self.system_options)
        if self.kind == "codec" and layer.streams != wanted.get("rank", wanted.get("rx_antennas", 1)):
            raise CsiloopError(f"{method.label} reports {layer.streams} streams; link.rank or ue.antennas must agree")
        return layer

    def build_untrained(self) -> Any:
        cls, options = layer_class(self.kind, self.method), self._options()
        check_options(self.method.name, cls, options)
        return cls(self.panel, self.shape, **options)

    def _ready(self) -> Any:
        layer, label = self.method.name, self.method.label
        if self.method.options or self.method.checkpoint:
            raise CsiloopError(f"{label} is a ready layer, so it takes no options; give its class instead")
        if (layer.panel, layer.grid if self.kind == "upsampler" else layer.frequencies) != (self.panel, self.shape):
            raise CsiloopError(f"{label} was made for another panel or band; give its class instead")
        return layer

    def _options(self) -> dict[str, Any]:
        return self.method.checked_options(self.kind) | dict(self.system_options)


class LayerCache(dict[LayerSettings, Any]):
    """Builds each layer when it is first asked for."""

    def __missing__(self, settings: LayerSettings) -> Any:
        return self.setdefault(settings, settings.build())


def layer_class(kind: str, method: MethodSettings) -> Any:
    """The class of a "predictor", a "codec" or an "upsampler". This loads Keras."""
    load_keras()
    from csiloop.components import Codec, Predictor, Upsampler

    cls = type(method.name) if method.is_ready else method_class(kind, method.name)
    base = {"predictor": Predictor, "codec": Codec, "upsampler": Upsampler}[kind]
    if not (inspect.isclass(cls) and issubclass(cls, base)):
        raise CsiloopError(f"{kind} {method.label} is not a subclass of csiloop.components.{base.__name__}")
    return cls
