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

from csiloop.components import metrics
from csiloop.components.core.checkpoint import Checkpoint, read_checkpoint
from csiloop.components.core.learned import shared_fits
from csiloop.components.factory import method_name

from .batches import Batches
from .models import TrainedPart
from .progress import Progress
from .trainer import Trainer


def write_results(trainer: Trainer, files: list[Path]) -> dict[str, Any]:
    """Writes each trained part's checkpoint to its file, and beside the last the recipe, the record and the losses.

    Returns that record's account of the training.
    """
    systems = [_describe(batches) for batches in trainer.batches]
    for part, file in zip(trainer.parts, files, strict=True):
        checkpoint = _checkpoint(trainer, part, systems)
        with open(file, "wb") as stream:
            checkpoint.write(stream)
    file.with_suffix(".toml").write_text(tomli_w.dumps(trainer.recipe.document()), encoding="utf-8")
    file.with_suffix(".json").write_text(json.dumps(checkpoint.record, indent=1) + "\n", encoding="utf-8")
    draw_losses(trainer.progress, file.stem, file.with_suffix(".png"))
    return checkpoint.training


def _checkpoint(trainer: Trainer, part: TrainedPart, systems: list[dict[str, Any]]) -> Checkpoint:
    recipe, progress, network = trainer.recipe, trainer.progress, part.layers[0].network
    earlier = read_checkpoint(part.start, with_weights=False).training if part.start else {}
    # Users that an earlier training saw stay seen, and in a joint training each part learns from the other.
    starts = [read_checkpoint(other.start, with_weights=False).training for other in trainer.parts if other.start]
    seen_files = [*trainer.files, *(file for start in starts for file in start.get("files", ()))]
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
        "validation_cpu_s": {
            str(step): round(cpu_s, 1)
            for (step, _), cpu_s in zip(progress.validations, progress.validation_cpu_s, strict=True)
        },
        "systems": systems,
        "files": list({file["fingerprint"]: file for file in seen_files}.values()),
        "backend": keras.backend.backend(),
        "versions": {package: version(package) for package in ("csiloop", "keras", "numpy")},
        "recipe": recipe.document(),
    }
    return Checkpoint(method_name(part.method), part.options, shared_fits(part.layers), training, network.get_weights())


def _describe(batches: Batches) -> dict[str, Any]:
    system, users = batches.system, len(batches.training_users)
    return {
        "channel": system.channel.file.name if system.channel.file else str(system.channel.model),
        "panel": str(system.gnb.panel),
        "subcarriers": system.carrier.width,
        "training_users": min(users, system.kept_examples or users),
        "validation_users": len(batches.validation_users),
    } | _score(batches)


def _score(batches: Batches) -> dict[str, float]:
    """The NMSE or SGCS on the validation users, through the same loop and the same bits as in a study."""
    loop, scores = batches.loop, []
    score = metrics.sgcs if loop.reports_precoders else metrics.squared_error_ratio
    for sounding in batches.validation_soundings():
        knowledge, _ = loop.step(sounding)
        if loop.upsampler is None:
            scores.append(score(knowledge.decoded, loop.source(sounding.impaired(sounding.clean_pilots))))
        else:
            scores.append(score(knowledge.channel, sounding.impaired(sounding.truth)))
    mean = float(np.concatenate(scores).mean())
    if loop.reports_precoders:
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
