"""What a finished training leaves behind: its checkpoint, with the record of data, time and score, and a loss curve."""

import json
import math
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tomli_w
from matplotlib.figure import Figure

from csiloop.components import PrecoderCodec, Upsampler, metrics
from csiloop.components.core.checkpoint import Checkpoint, read_checkpoint
from csiloop.components.factory import method_name

from ..core.files import atomic_path
from .batches import Feed
from .progress import Progress
from .trainer import Trainer


def write_results(trainer: Trainer, file: Path) -> Checkpoint:
    """Writes the checkpoint `file`, and beside it the recipe, the record and the loss curve."""
    checkpoint = _checkpoint(trainer)
    # A recipe that is already there is the very one that was trained from.
    if not file.with_suffix(".toml").exists():
        with atomic_path(file.with_suffix(".toml")) as partial:
            partial.write_text(tomli_w.dumps(trainer.recipe.document()), encoding="utf-8")
    with atomic_path(file.with_suffix(".png")) as partial:
        draw_losses(trainer.progress, file.stem, partial)
    with atomic_path(file.with_suffix(".json")) as partial:
        partial.write_text(json.dumps(checkpoint.record, indent=1) + "\n", encoding="utf-8")
    # The checkpoint comes last: once it is there, the training is whole.
    with atomic_path(file) as partial, open(partial, "wb") as stream:
        checkpoint.write(stream)
    return checkpoint


def _checkpoint(trainer: Trainer) -> Checkpoint:
    recipe, progress, network = trainer.recipe, trainer.progress, trainer.layer.network
    earlier = read_checkpoint(recipe.start_from, with_weights=False).training if recipe.start_from else {}
    training = {
        "seed": recipe.seed,
        "steps": progress.step,
        "best_step": progress.best_step,
        "stopped_by": progress.stopped_by,
        "dropped_steps": trainer.descent.dropped_steps,
        "wall_s": round(progress.wall_s, 1),
        "cpu_s": round(progress.cpu_s, 1),
        "earlier_cpu_s": round(earlier.get("cpu_s", 0) + earlier.get("earlier_cpu_s", 0), 1),
        "parameters": int(network.count_params()),
        "validation_loss": progress.best_loss,
        "validations": {str(step): round(loss, 6) for step, loss in progress.validations if math.isfinite(loss)},
        "systems": [_describe(feed) for feed in trainer.feeds],
        # Users that an earlier training saw stay seen.
        "files": trainer.files + [file for file in earlier.get("files", ()) if file not in trainer.files],
        "backend": keras.backend.backend(),
        "versions": {package: version(package) for package in ("csiloop", "keras", "numpy")},
        "recipe": recipe.document(),
    }
    first, *others = (system.options for system in recipe.systems)
    options = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    return Checkpoint(method_name(recipe.method), options, trainer.layer.fits(), training, network.get_weights())


def _describe(feed: Feed) -> dict[str, Any]:
    system = feed.system
    return {
        "channel": system.channel.file.name if system.channel.file else system.channel.model,
        "panel": str(system.gnb.panel),
        "subcarriers": system.carrier.width,
        "training_users": min(len(feed.training_users), system.kept_examples or len(feed.training_users)),
        "validation_users": len(feed.validation_users),
    } | _score(feed)


def _score(feed: Feed) -> dict[str, float]:
    """On the validation users, as a study would run the layer: a codec goes through its bits."""
    layer, scores = feed.layer, []
    score = metrics.sgcs if isinstance(layer, PrecoderCodec) else metrics.squared_error_ratio
    for example in feed.validation_examples:
        if isinstance(layer, Upsampler):
            estimate = layer.estimate(example.source, example.uplink, example.noise_var, example.uplink_noise_var)
        else:
            estimate = layer.decode(layer.encode(example.source), example.uplink)
        scores.append(score(estimate, example.target))
    mean = float(np.concatenate(scores).mean())
    if isinstance(layer, PrecoderCodec):
        return {"sgcs": round(mean, 4)}
    return {"nmse_db": round(10 * math.log10(max(mean, 1e-30)), 2)}


def draw_losses(progress: Progress, title: str, path: Path) -> None:
    """Saves the training and validation losses against the step, as a PNG."""
    losses = np.ma.masked_invalid(progress.losses)
    runs = np.array_split(np.arange(len(losses)), min(len(losses), 200))
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        [run[-1] + 1 for run in runs], [np.ma.filled(losses[run].mean(), np.nan) for run in runs], label="Training"
    )
    axes.plot(*zip(*progress.validations, strict=True), "o-", label="Validation")
    axes.axvline(progress.best_step or 0, color="grey", linestyle=":", label="Weights kept")
    shown = [*losses.compressed(), *(loss for _, loss in progress.validations if math.isfinite(loss))]
    axes.set(xlabel="Step", ylabel="Loss", yscale="log" if 0 < 10 * min(shown) < max(shown) else "linear")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, format="png", dpi=150)
