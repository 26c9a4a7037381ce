"""`train`: from a recipe, or a method and a scenario, to a checkpoint on disk."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress as ProgressBar

from csiloop.components import CsiloopError
from csiloop.components.factory import method_name

from ..core.files import NO_OVERWRITING, claim_output, publishing, require_free
from ..core.runtime import load_keras
from ..scenario.loading import ScenarioSource
from .for_scenario import recipe_for_scenario
from .progress import Progress
from .recipe import Recipe, load_recipe

DEFAULT_FOLDER = Path("results/checkpoints")


def train(
    source: str | Path | type | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    scenario: ScenarioSource | None = None,
    channels: str | Path | None = None,
    out: str | Path = DEFAULT_FOLDER,
    show_progress: bool = True,
) -> Path:
    """Trains a learned codec or upsampler, and returns its checkpoint file.

    `source` is a recipe: a TOML file, a shipped checkpoint's name or a dictionary. With `scenario` it is a method
    (a name, an import path or a class), which is trained for that scenario's system. `overrides` changes dotted keys,
    and `channels` is a channel file to train on. `out` is a folder, or a file name that ends in `.npz`; the record,
    the recipe and the loss curve go beside the checkpoint. After a kill, the same call goes on where it stopped.

    With `scenario`, a chain's name or "codec + upsampler" trains those two together. The file that is returned is then
    the upsampler's, and the codec's is NAME.codec.npz beside it.
    """
    overrides = dict(overrides or {}) | ({"channel.file": str(Path(channels).resolve())} if channels else {})
    if scenario is not None:
        recipe, name, checkpoint_keys = recipe_for_scenario(source, scenario, overrides)
    elif isinstance(source, type):
        raise CsiloopError(f"to train {source.__name__}, give scenario= or a recipe with it as the method")
    else:
        recipe, checkpoint_keys = load_recipe(source, overrides), []
        name = method_name(recipe.method) if isinstance(source, Mapping) else Path(source).stem
    file = Path(out) if Path(out).suffix == ".npz" else Path(out) / f"{name}.npz"
    checkpoints = [*[file.with_suffix(".codec.npz")] * recipe.joint, file]
    if file.exists():
        raise CsiloopError(f"{file} exists; {NO_OVERWRITING}")

    load_keras()
    from .record import write_results
    from .trainer import Trainer

    trainer = Trainer(recipe)
    console = Console(stderr=True, quiet=not show_progress, highlight=False, markup=False, soft_wrap=True)
    with claim_output(file, trainer.identity()) as work, _progress_bar(file.stem, recipe, console) as on_step:
        # The recipe's own file may lie where its copy would go, and is then left as it is.
        beside = file.with_suffix(".toml")
        has_recipe = beside.is_file() and load_recipe(beside).document() == recipe.document()
        records = [file.with_suffix(".json"), file.with_suffix(".png"), *([] if has_recipe else [beside])]
        require_free([*checkpoints, *records], work)
        trainer.run(work / f"{file.stem}.resume", on_step)
        with publishing(work, file) as staged:
            record = write_results(trainer, [staged / checkpoint.name for checkpoint in checkpoints])
            if has_recipe:
                (staged / beside.name).unlink()
    console.print(*_summary(record), sep="\n")
    changes = (f"{key}={path}" for key, path in zip(checkpoint_keys, checkpoints, strict=False))
    usage = " ".join(f"--set {shlex.quote(change)}" for change in changes)
    usage = usage or " and ".join(f'checkpoint = "{path.as_posix()}"' for path in checkpoints)
    console.print(f"Use it in a scenario with {usage}")
    return file


def _summary(record: dict[str, Any]) -> Iterator[str]:
    yield f"Kept the weights of step {record['best_step']} of {record['steps']}, after {record['cpu_s']:.0f} CPU s."
    if record["dropped_steps"]:
        yield f"{record['dropped_steps']} steps were dropped because their gradient was not finite."
    if record["validation_loss"] >= record["validations"].get("0", float("inf")):
        yield "The training did not improve on the first weights."
    for system in record["systems"]:
        score = f"SGCS {system['sgcs']:.4f}" if "sgcs" in system else f"NMSE {system['nmse_db']:.2f} dB"
        yield f"  {system['channel']}, {system['panel']}, {system['subcarriers']} subcarriers: validation {score}"


@contextmanager
def _progress_bar(name: str, recipe: Recipe, console: Console) -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal, and a line for each validation, which is what a log file gets."""
    with ProgressBar(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training", total=recipe.steps)

        def on_step(progress: Progress) -> None:
            bar.update(task, completed=progress.step, description=f"Loss {progress.losses[-1]:<9.4g}")
            step, loss = progress.validations[-1]
            if step == progress.step:
                console.print(
                    f"{name}: step {step} of {recipe.steps}, validation loss {loss:.5g} "
                    f"(from {progress.validations[0][1]:.5g}), {progress.cpu_s:.0f} CPU s"
                )

        yield on_step
