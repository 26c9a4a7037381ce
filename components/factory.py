"""Makes codecs, upsamplers and predictors by name, with their trained weights."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from .core.catalog import CATALOGS, PACKAGES, check_values
from .core.checkpoint import read_checkpoint, shipped_checkpoints
from .core.errors import CsiloopError, unknown_name
from .core.geometry import Panel
from .core.grid import PilotGrid

if TYPE_CHECKING:
    from .feedback.base import Codec
    from .predictors.base import Predictor
    from .upsamplers.base import Upsampler

# A built-in name, an import path, a class, or a plain function that upsamples.
Named: TypeAlias = str | Callable[..., Any]


def make_codec(
    name: Named, panel: Panel, frequencies: int, checkpoint: str | Path | None = None, **options: Any
) -> "Codec":
    """A codec for reports of `frequencies` pilots or subbands.

    `name` is a built-in name, a `Codec` subclass, or the import path of one (`module:Class`). A learned codec takes
    the first shipped checkpoint that fits, unless `checkpoint` names a file or another shipped one.
    """
    return _make("codec", name, (panel, frequencies), checkpoint, options)


def make_upsampler(
    name: Named, panel: Panel, grid: PilotGrid, checkpoint: str | Path | None = None, **options: Any
) -> "Upsampler":
    """An upsampler for a pilot grid. `name` and `checkpoint` are as in `make_codec`."""
    return _make("upsampler", name, (panel, grid), checkpoint, options)


def make_predictor(
    name: Named, panel: Panel, frequencies: int, checkpoint: str | Path | None = None, **options: Any
) -> "Predictor":
    """A predictor for estimates at `frequencies` pilots. `name` and `checkpoint` are as in `make_codec`.

    Every predictor takes the options `ahead`, in report periods, and `rx_antennas`.
    """
    return _make("predictor", name, (panel, frequencies), checkpoint, options)


def method_class(kind: str, name: Named) -> type:
    """The class that a "codec", "upsampler" or "predictor" name stands for. Calling it gives an untrained layer."""
    found = _imported(kind, name) if isinstance(name, str) else name
    if kind == "upsampler" and inspect.isfunction(found):
        from .functions import numpy_upsampler

        return numpy_upsampler(found)
    if kind == "predictor":
        from .predictors.base import Predictor

        if not (isinstance(found, type) and issubclass(found, Predictor)):
            raise CsiloopError(f"predictor {import_path(name)} is not a subclass of csiloop.components.Predictor")
    if not isinstance(found, type):
        raise CsiloopError(f"{kind} {import_path(name)} is not a class; `numpy_codec` makes one from two functions")
    return found


def _imported(kind: str, name: str) -> Any:
    catalog, package = CATALOGS[kind], PACKAGES[kind]
    if ":" in name:
        location = name
        # Unlike `python`, an installed command does not look in the working directory by itself.
        add_import_folder(Path.cwd())
    elif name.lower() in catalog:
        location = f"{__package__}.{package}.{catalog[name.lower()].location}"
    else:
        raise unknown_name(kind, name, catalog)
    module, _, attribute = location.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise CsiloopError(f"cannot import {name!r} as module:Class: {error}") from error


def add_import_folder(folder: Path) -> None:
    """Lets import paths find the modules in `folder`, after every installed one."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def method_name(name: Named) -> str:
    """The name under which checkpoints record a method: a built-in's own, or else its class's."""
    return (name.partition(":")[2] or name.lower()) if isinstance(name, str) else name.__name__


def import_path(name: Named) -> str:
    """How a scenario, a recipe or a command names a method."""
    return name if isinstance(name, str) else f"{name.__module__}:{name.__name__}"


def check_options(name: Named, cls: type, options: Iterable[str]) -> None:
    """Refuses an option that the constructor does not take."""
    known = list(inspect.signature(cls).parameters)[2:]
    for option in options:
        if option not in known:
            raise unknown_name(f"{method_name(name)} option", option, known)


def _make(
    kind: str, name: Named, system: tuple[Any, Any], checkpoint: str | Path | None, options: dict[str, Any]
) -> Any:
    check_values(kind, name, options)
    from .core.learned import Learned
    from .core.torch_modules import load_weights

    cls: Any = method_class(kind, name)
    method = method_name(name)
    check_options(name, cls, options)
    if Learned not in cls.__mro__:
        if checkpoint is not None:
            raise CsiloopError(f"{method} has no weights, so it takes no checkpoint")
        return cls(*system, **options)

    reasons = []
    for source in shipped_checkpoints(method) if checkpoint is None else [checkpoint]:
        stored = read_checkpoint(source)
        if stored.method != method:
            raise CsiloopError(f"checkpoint {source} holds {stored.method}, not {method}")
        check_options(name, cls, stored.options)
        check_values(kind, name, stored.options)
        try:
            layer = cls(*system, **(stored.options | options))
        except CsiloopError as error:
            cls(*system, **options)  # raises if the fault lies with the caller's options, not the checkpoint's
            reasons.append(f"with the options of {source}, {error}")
            continue
        mismatches = layer.misfits(stored)
        if not mismatches and load_weights(layer.network, layer.current_weights(stored.weights), source):
            layer.mark_trained()
            layer.checkpoint = source
            return layer
        reasons.append(f"{source} was trained for {' and '.join(mismatches) or 'a network of another size'}")
    raise NoCheckpointError(name, reasons[0] if reasons else "none is shipped")


class NoCheckpointError(CsiloopError):
    """No checkpoint fits. A study catches this to put its own scenario into the training command."""

    def __init__(self, name: Named, reason: str, command: str | None = None) -> None:
        self.name, self.reason = name, reason
        if import_path(name).startswith("__main__:"):  # no other process can import a script's own class
            command = f"csiloop.sim.train({method_name(name)}, scenario=scenario)"
        command = command or f"csiloop train {import_path(name)} --scenario SCENARIO"
        super().__init__(f"no {method_name(name)} checkpoint fits ({reason}); train one with: {command}")
