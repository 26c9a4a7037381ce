"""The training loop: steps, validation, early stopping, and going on after a kill."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from csiloop.components import CsiloopError

from ..core.memory import require_memory
from .batches import Feed, Inputs
from .descent import Descent, validation_losses
from .layers import make_layers
from .progress import Progress, load_progress, save_progress
from .recipe import Recipe
from .users import HeldUsers, UserPools, describe_split

SAVE_EVERY_S = 30.0
_BATCHES_IN_TURN = 4
_MOST_FAILURES_IN_A_ROW = 20
_USERS_FOR_FIRST_WEIGHTS = 4096

log = logging.getLogger("csiloop")


def learning_rate(recipe: Recipe, step: int, budget_used: float = 0) -> float:
    """A linear warm-up, then a cosine that ends with the steps or the time budget, whichever runs out first."""
    warmup = min(recipe.warmup_steps, recipe.steps // 2)
    done = min(1, max((step - warmup) / max(1, recipe.steps - 1 - warmup), budget_used))
    decay = recipe.final_rate_fraction + (1 - recipe.final_rate_fraction) * (1 + math.cos(math.pi * done)) / 2
    return recipe.learning_rate * min(1, (step + 1) / (warmup + 1)) * decay


class Trainer:
    """Trains a recipe's network, keeping its progress in `resume_file`."""

    def __init__(self, recipe: Recipe, resume_file: Path) -> None:
        self._clock = (time.monotonic(), time.process_time())
        self.recipe, self.resume_file = recipe, resume_file
        keras.utils.set_random_seed(recipe.seed)
        layers, self._pools = make_layers(recipe), UserPools()
        self.layer = layers[0]
        self.feeds = [
            Feed(number, system, layer, *self._pools.open(system))
            for number, (system, layer) in enumerate(zip(recipe.systems, layers, strict=True))
        ]
        self.shares = np.array([system.weight for system in recipe.systems], float)
        self.shares /= self.shares.sum()
        self.descent = Descent(layers, recipe)
        self.files = [
            describe_split(file) for file in sorted({s.channel.file for s in recipe.systems if s.channel.file})
        ]
        self.progress = Progress()
        require_memory("the training data", self._memory_bytes(), fewer="training_users, kept_examples or slots")

    def _memory_bytes(self) -> int:
        """An estimate of the memory that the data takes."""
        held = {feed.training_users for feed in self.feeds if not feed.system.kept_examples}
        paths = sum(users.held_bytes for users in held if isinstance(users, HeldUsers))
        return paths + sum(feed.memory_bytes() for feed in self.feeds)

    def run(self, on_step: Callable[[Progress], None]) -> None:
        """Trains to the end, and leaves the best weights in the network."""
        self._begin()
        recipe, progress = self.recipe, self.progress
        # Repeated batches may depend on the weights that they were prepared with, so a save falls between rounds.
        turn = _BATCHES_IN_TURN if recipe.repeats > 1 else 1
        round_steps = turn * recipe.repeats
        due = {math.ceil(recipe.steps * (index + 1) / recipe.validations) for index in range(recipe.validations)}
        batches: dict[int, tuple[int, Inputs]] = {}
        saved_at, failures = time.monotonic(), 0
        while progress.stopped_by is None:
            step = progress.step
            if step % round_steps < turn:
                batches[step % turn] = self._batch(step // round_steps * turn + step % turn)
            used = self._budget_used()
            failures = 0 if self._step(*batches[step % turn], learning_rate(recipe, step, used)) else failures + 1
            if failures == min(_MOST_FAILURES_IN_A_ROW, recipe.steps):
                raise CsiloopError(
                    f"the loss or its gradient was not finite for {failures} steps in a row, up to step {step + 1}; "
                    "lower learning_rate, or look for a root, logarithm or division at zero in the loss"
                )
            self._tick()
            now_used = self._budget_used()
            if progress.step in due or int(now_used * recipe.validations) > int(used * recipe.validations):
                self._validate()
                progress.stopped_by = self._reason_to_stop(now_used)
            elif now_used >= 1:
                self._validate()
                progress.stopped_by = "time"
            if progress.stopped_by or (not progress.step % round_steps and time.monotonic() - saved_at >= SAVE_EVERY_S):
                save_progress(self.resume_file, self._identity(), progress, self.descent.state())
                saved_at = time.monotonic()
            on_step(progress)
        if progress.best_step is None:
            raise CsiloopError("no validation loss was finite, so there are no weights to keep")
        self.layer.network.set_weights(progress.best_weights)
        if hasattr(self.layer, "finish_training"):
            self.layer.finish_training(self.feeds[0].examples())
        self._tick()

    def _begin(self) -> None:
        if self.resume_file.exists():
            self.progress, state = load_progress(self.resume_file, self._identity())
            self.descent.restore(state)
            log.warning("Going on from step %d, as saved in %s", self.progress.step, self.resume_file)
            return
        if self.recipe.start_from is None and hasattr(self.layer, "start_from"):
            self.layer.start_from(self.feeds[0].first_inputs(_USERS_FOR_FIRST_WEIGHTS))
        self.progress.best_weights = self._weights()
        self._validate()

    def _batch(self, index: int) -> tuple[int, Inputs]:
        # Steps of the golden ratio give each system its share of any run of batches.
        number = int(np.digitize(index * (math.sqrt(5) - 1) / 2 % 1, np.cumsum(self.shares)[:-1]))
        return number, self.feeds[number].batch(index)

    def _step(self, number: int, inputs: Inputs, rate: float) -> bool:
        """Whether the step was sound."""
        dropped = self.descent.dropped_steps
        loss = self.descent.step(number, inputs, rate)
        self.progress.losses.append(loss)
        sound = math.isfinite(loss) and self.descent.dropped_steps == dropped
        if not sound:
            self.descent.mend_statistics(self.progress.best_weights)
        return sound

    def _validate(self) -> None:
        progress = self.progress
        means = [
            np.concatenate([validation_losses(feed.layer, inputs) for inputs in feed.validation_inputs()]).mean()
            for feed in self.feeds
        ]
        loss = float(self.shares @ means)
        # First weights are kept only if they come from a training: an untrained network gives no result.
        if loss < progress.best_loss and (progress.step or self.recipe.start_from):
            progress.best_step, progress.best_weights = progress.step, self._weights()
        progress.validations.append((progress.step, loss))

    def _reason_to_stop(self, budget_used: float) -> str | None:
        losses = np.nan_to_num([loss for step, loss in self.progress.validations if step], nan=np.inf)
        reasons = {
            "steps": self.progress.step >= self.recipe.steps,
            "time": budget_used >= 1,
            "patience": len(losses) - 1 - losses.argmin() >= self.recipe.patience,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _budget_used(self) -> float:
        spent = ((self.progress.wall_s, self.recipe.minutes), (self.progress.cpu_s, self.recipe.cpu_minutes))
        return max((seconds / 60 / minutes for seconds, minutes in spent if minutes), default=0)

    def _tick(self) -> None:
        before, self._clock = self._clock, (time.monotonic(), time.process_time())
        self.progress.wall_s += self._clock[0] - before[0]
        self.progress.cpu_s += self._clock[1] - before[1]

    def _weights(self) -> list[np.ndarray]:
        return [np.array(weight) for weight in self.layer.network.get_weights()]

    def _identity(self) -> dict[str, Any]:
        shapes = [list(weight.shape) for weight in self.layer.network.weights]
        return {"recipe": self.recipe.document(), "files": self.files, "shapes": shapes}
