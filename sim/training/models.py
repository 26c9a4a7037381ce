"""What a recipe trains: for each system a feedback loop, and in it the layers that share one network."""

from typing import Any, NamedTuple

from csiloop.components import CODECS, Codec, CsiloopError, Learned, Upsampler
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.components.core.torch_modules import load_weights
from csiloop.components.factory import NoCheckpointError, method_class, method_name

from ..loop.building import PERFECT
from ..loop.feedback_loop import FeedbackLoop
from ..loop.layers import LayerSettings
from ..loop.settings import MethodSettings
from .joint import JointModel
from .recipe import Recipe, TrainingSystem


class TrainedPart(NamedTuple):
    """One network that becomes a checkpoint: its `method`, and its `layers`, one for each system.

    `options` are those that all systems share. `start` is the checkpoint that its first weights came from, if any.
    """

    method: Any
    layers: list[Any]
    options: dict[str, Any]
    start: Any


class Models(NamedTuple):
    """For each system, its loop and the model whose loss is lowered. The recipe's own method is the last part."""

    loops: list[FeedbackLoop]
    models: list[Any]
    parts: list[TrainedPart]


def make_models(recipe: Recipe) -> Models:
    systems, name = recipe.systems, method_name(recipe.method)
    is_codec = issubclass(method_class("codec" if recipe.method in CODECS else "upsampler", recipe.method), Codec)
    if is_codec and any(system.codec for system in systems):
        raise CsiloopError(f"`codec` goes in front of an upsampler, and {name} is itself a codec")
    named = {"name": recipe.method, "checkpoint": recipe.start_from}
    methods = [MethodSettings(**system.options | named) for system in systems]
    own = _part("codec" if is_codec else "upsampler", methods, recipe)
    if is_codec:
        return Models(list(map(_loop, systems, own.layers)), own.layers, [own])
    codecs = [system.codec or PERFECT for system in systems]
    if not recipe.joint:
        fixed = [_settings("codec", codec, system).build() for codec, system in zip(codecs, systems, strict=True)]
        return Models(list(map(_loop, systems, fixed, own.layers)), own.layers, [own])
    front = _part("codec", codecs, recipe)
    loops = list(map(_loop, systems, front.layers, own.layers))
    return Models(loops, list(map(JointModel, loops)), [front, own])


def _part(kind: str, methods: list[MethodSettings], recipe: Recipe) -> TrainedPart:
    """Layers that share one network. It has the weights of the first method's checkpoint, if there is one."""
    method, name = methods[0], method_name(methods[0].name)
    cls = method_class(kind, method.name)
    if not (issubclass(cls, Learned) and issubclass(cls, Codec | Upsampler)):
        raise CsiloopError(f"{name} cannot be trained: it is not a codec or an upsampler with the `Learned` mixin")
    if any(other.name != method.name for other in methods):
        raise CsiloopError("joint training needs the same codec in every system")
    start = method.checkpoint
    if recipe.joint:
        # A joint training goes on from what the two have learned apart, in the size that they had there.
        start = start or _shipped_checkpoint(_settings(kind, method, recipe.systems[0]))
        stored = read_checkpoint(start, with_weights=False).options if start else {}
        methods = [MethodSettings(**stored | dict(other)) for other in methods]
    layers = [_untrained(kind, *entry) for entry in zip(methods, recipe.systems, strict=True)]
    first = layers[0]
    if not first.network.trainable_weights:
        raise CsiloopError(f"{name}'s network has no trainable weights; build it before `adopt`")
    for number, layer in enumerate(layers[1:], 2):
        tied_alike = _ties(layer) == _ties(first)
        if not tied_alike or _shapes(layer.network.weights) != _shapes(first.network.weights):
            raise CsiloopError(
                f"one {name} network cannot serve both system 1 and system {number}: "
                + ("their sizes differ" if tied_alike else f"{first.fits()} and {layer.fits()}")
            )
        layer.adopt(first.network)
    if start is not None:
        checkpoint = read_checkpoint(start)
        if checkpoint.method != name:
            raise CsiloopError(f"cannot start from {start}: it holds {checkpoint.method}, not {name}")
        if not load_weights(first.network, first.current_weights(checkpoint.weights), start):
            raise CsiloopError(f"cannot start from {start}: it is a network of another size: {checkpoint.options}")
    for layer in layers:
        layer.mark_trained()
    options = methods[0].options.items()
    shared = {key: value for key, value in options if all(other.options.get(key) == value for other in methods)}
    return TrainedPart(method.name, layers, shared, start)


def _shipped_checkpoint(settings: LayerSettings) -> Any:
    try:
        return settings.build().checkpoint
    except NoCheckpointError:
        return None


def _settings(kind: str, method: MethodSettings, system: TrainingSystem) -> LayerSettings:
    return LayerSettings.of(kind, method, system, system.rank)


def _untrained(kind: str, method: MethodSettings, system: TrainingSystem) -> Any:
    cls: Any = method_class(kind, method.name)
    name, reports = method_name(method.name), cls.reports if kind == "codec" else "channel"
    if refusal := system.file_refusal(reports, upsamples=kind == "upsampler"):
        raise CsiloopError(f"{name} cannot train on {system.channel.file}: {refusal}")
    if cls.needs_uplink and not system.grid.uplink:
        raise CsiloopError(f"{name} needs the uplink, and this system has no SRS")
    return _settings(kind, method, system).build_untrained()


def _loop(system: TrainingSystem, codec: Codec, upsampler: Upsampler | None = None) -> FeedbackLoop:
    if upsampler is not None and codec.reports == "precoders":
        name = method_name(type(codec) if system.codec is None else system.codec.name)
        raise CsiloopError(f"{name} reports precoders, which have no phase across subbands to upsample")
    return FeedbackLoop.around(system, codec, upsampler)


def _ties(layer: Learned) -> dict[str, Any]:
    """What all the systems of one training must have in common."""
    return {key: value for key, value in layer.fits().items() if key not in layer.mixed_fits}


def _shapes(weights: list[Any]) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in weights]
