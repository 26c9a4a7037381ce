"""The layers of a recipe: one for each system, all on one network."""

from typing import Any

from csiloop.components import CODECS, Codec, CsiloopError, Learned, Panel, Upsampler
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.factory import check_options, method_class, method_name

from .recipe import Recipe, TrainingSystem


def make_layers(recipe: Recipe) -> list[Any]:
    """Untrained layers, or with the weights of `recipe.start_from`."""
    name = method_name(recipe.method)
    cls = method_class("codec" if recipe.method in CODECS else "upsampler", recipe.method)
    if not (isinstance(cls, type) and issubclass(cls, Learned) and issubclass(cls, Codec | Upsampler)):
        raise CsiloopError(f"{name} cannot be trained: it is not a codec or an upsampler with the `Learned` mixin")
    layers = [_layer(recipe.method, cls, system) for system in recipe.systems]
    first = layers[0]
    if not first.network.trainable_weights:
        raise CsiloopError(f"{name}'s network has no trainable weights; build it before `adopt`")
    for number, layer in enumerate(layers[1:], 2):
        if layer.fits() != first.fits() or _shapes(layer.network.weights) != _shapes(first.network.weights):
            raise CsiloopError(
                f"one {name} network cannot serve both system 1 and system {number}: "
                + (f"{first.fits()} and {layer.fits()}" if layer.fits() != first.fits() else "their sizes differ")
            )
        layer.adopt(first.network)
    if recipe.start_from is not None:
        start = read_checkpoint(recipe.start_from)
        if start.method != name:
            raise CsiloopError(f"start_from: {recipe.start_from} holds {start.method}, not {name}")
        if _shapes(start.weights) != _shapes(first.network.weights):
            raise CsiloopError(f"start_from: {recipe.start_from} is a network of another size: {start.options}")
        first.network.set_weights(start.weights)
    for layer in layers:
        layer.mark_trained()
    return layers


def layer_arguments(system: TrainingSystem, reports: str | None) -> tuple[Panel, Any, dict[str, Any]]:
    """The panel, the grid or number of frequencies, and the options. `reports` is None for an upsampler."""
    if reports is None:
        return system.gnb.panel, system.grid, system.options
    if reports == "channel":
        frequencies, key, streams = system.grid.pilots, "rx_antennas", system.ue.antennas
    else:
        frequencies, key, streams = int(system.feedback.subbands(system.grid)[0].max()) + 1, "rank", system.rank
    # A user's class that serves one stream need not take the argument.
    return system.gnb.panel, frequencies, system.options | ({key: streams} if streams > 1 else {})


def _layer(method: str | type, cls: Any, system: TrainingSystem) -> Any:
    name, reports = method_name(method), cls.reports if issubclass(cls, Codec) else None
    if refusal := system.file_refusal(reports=reports or "channel", upsamples=not reports):
        raise CsiloopError(f"{name} cannot train on {system.channel.file}: {refusal}")
    if cls.needs_uplink and not system.grid.uplink:
        raise CsiloopError(f"{name} needs the uplink, and this system has no SRS")
    if reports and system.codec is not None:
        raise CsiloopError(f"`codec` goes in front of an upsampler, and {name} is itself a codec")
    panel, shape, options = layer_arguments(system, reports)
    check_options(method, cls, options)
    return cls(panel, shape, **options)


def _shapes(weights: list[Any]) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in weights]
