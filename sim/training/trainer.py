"""The training loop: steps, validation, early stopping, and going on after a kill."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from csiloop.components import CsiloopError

from ..core.memory import require_memory
from ..loop.fingerprint import methods_digest
from ..loop.settings import MethodSettings
from .batches import Batches, Inputs
from .descent import Descent, validation_losses
from .models import make_models
from .progress import Progress, load_progress, save_progress
from .recipe import Recipe
from .users import UserPools, UsersInMemory, describe_split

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
    """Trains a recipe's network. Making one builds the layers, so that what cannot train is refused at once."""

    def __init__(self, recipe: Recipe) -> None:
        self._clock = (time.monotonic(), time.process_time())
        self.recipe = recipe
        keras.utils.set_random_seed(recipe.seed)
        loops, models, self.parts = make_models(recipe)
        pools = UserPools()
        self.batches = [
            Batches(number, system, loops[number], models[number], *pools.open(system))
            for number, system in enumerate(recipe.systems)
        ]
        self.shares = np.array([system.weight for system in recipe.systems], float)
        self.shares /= self.shares.sum()
        self.descent = Descent(models, recipe)
        self.files = [
            describe_split(file) for file in sorted({s.channel.file for s in recipe.systems if s.channel.file})
        ]
        self.progress = Progress()
        require_memory("the training data", self._memory_bytes(), fewer="training_users, kept_examples or slots")

    def identity(self) -> str:
        """Text that differs between trainings with another recipe, other code, or other first weights or data."""
        methods = [MethodSettings(name=part.method, checkpoint=part.start) for part in self.parts]
        methods += [system.codec for system in self.recipe.systems if system.codec]
        shapes = [weight.shape for weight in self._weights()]
        return repr([self.recipe.document(), self.files, shapes, methods_digest(methods)])

    def run(self, resume_file: Path, on_step: Callable[[Progress], None]) -> None:
        """Trains to the end, and leaves the best weights in the network. It goes on from `resume_file` if it exists."""
        if resume_file.exists():
            self._resume(resume_file)
        else:
            self._begin()
        recipe, progress = self.recipe, self.progress
        # Repeated batches may depend on the weights that they were prepared with, so a save falls between rounds.
        turn = _BATCHES_IN_TURN if recipe.repeats > 1 else 1
        round_steps = turn * recipe.repeats
        due = {math.ceil(recipe.steps * (index + 1) / recipe.validations) for index in range(recipe.validations)}
        in_turn: dict[int, tuple[int, Inputs]] = {}
        saved_at, failures = time.monotonic(), 0
        while progress.stopped_by is None:
            step = progress.step
            if step % round_steps < turn:
                in_turn[step % turn] = self._batch(step // round_steps * turn + step % turn)
            used = self._budget_used()
            failures = 0 if self._step(*in_turn[step % turn], learning_rate(recipe, step, used)) else failures + 1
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
                save_progress(resume_file, progress, self.descent.state())
                saved_at = time.monotonic()
            on_step(progress)
        if progress.best_step is None:
            raise CsiloopError("no validation loss was finite, so there are no weights to keep")
        self.descent.network.set_weights(progress.best_weights)
        for part in self.parts:
            if hasattr(layer := part.layers[0], "finish_training"):
                layer.finish_training(replace(self.batches[0], model=layer).examples())
        self._tick()

    def _memory_bytes(self) -> int:
        drawn_from = {batches.training_users for batches in self.batches if not batches.system.kept_examples}
        paths = sum(users.memory_bytes for users in drawn_from if isinstance(users, UsersInMemory))
        return paths + sum(batches.memory_bytes() for batches in self.batches)

    def _begin(self) -> None:
        for part in self.parts:
            if part.start is None and hasattr(layer := part.layers[0], "start_from"):
                batches = self.batches[0] if len(self.parts) == 1 else replace(self.batches[0], model=layer)
                layer.start_from(batches.first_inputs(_USERS_FOR_FIRST_WEIGHTS))
        self.progress.best_weights = self._weights()
        self._validate()

    def _resume(self, resume_file: Path) -> None:
        self.progress, state = load_progress(resume_file)
        # The method may import modules or read files that `identity` cannot see. If so, its loss has changed.
        self.descent.network.set_weights(self.progress.best_weights)
        saved_loss = dict(self.progress.validations)[self.progress.best_step or 0]
        if not np.isclose(self._validation_loss(), saved_loss, rtol=1e-3, atol=0, equal_nan=True):
            raise CsiloopError(
                f"{resume_file.parents[1]} holds a training from when the method computed something else; "
                "delete it to start afresh, or choose another --out"
            )
        self.descent.restore(state)
        log.warning("Going on from step %d, as saved in %s", self.progress.step, resume_file.parents[1])

    def _batch(self, index: int) -> tuple[int, Inputs]:
        # Steps of the golden ratio give each system its share of any run of batches.
        number = int(np.digitize(index * (math.sqrt(5) - 1) / 2 % 1, np.cumsum(self.shares)[:-1]))
        return number, self.batches[number].batch(index)

    def _step(self, number: int, inputs: Inputs, rate: float) -> bool:
        """Takes one step, and returns whether its loss and gradient were finite."""
        dropped = self.descent.dropped_steps
        loss = self.descent.step(number, inputs, rate)
        self.progress.losses.append(loss)
        sound = math.isfinite(loss) and self.descent.dropped_steps == dropped
        if not sound:
            self.descent.mend_statistics(self.progress.best_weights)
        return sound

    def _validation_loss(self) -> float:
        means = [
            np.concatenate([validation_losses(batches.model, inputs) for inputs in batches.validation_inputs()]).mean()
            for batches in self.batches
        ]
        return float(self.shares @ means)

    def _validate(self) -> None:
        progress, loss = self.progress, self._validation_loss()
        # The first weights can be the result only if they come from an earlier training.
        if loss < progress.best_loss and (progress.step or all(part.start for part in self.parts)):
            progress.best_step, progress.best_weights = progress.step, self._weights()
        progress.validations.append((progress.step, loss))
        progress.validation_cpu_s.append(progress.cpu_s)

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
        return [np.array(weight) for weight in self.descent.network.get_weights()]
