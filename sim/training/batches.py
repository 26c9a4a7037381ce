"""One system's training and validation batches. Batch n depends on the seed and n alone."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from csiloop.components import Example

from ..channels.base import Channels
from ..channels.paths import PathChannels
from ..core.seeding import stream
from ..loop.feedback_loop import FeedbackLoop
from ..signals.link_budget import csi_rs_snr_db, srs_snr_db
from ..signals.sounding import Sounding
from .augment import beam_shift, shifted
from .recipe import TrainingSystem
from .users import Users, stretched

Inputs = dict[str, np.ndarray]

_USERS_PER_PASS = 64


@dataclass(frozen=True, eq=False)
class _VariedSounding(Sounding):
    """A noiseless system's sounding, with a noise variance of its own for each user, [user]."""

    downlink_noise: np.ndarray
    uplink_noise: np.ndarray

    @cached_property
    def noise_var(self) -> np.ndarray:
        return super().noise_var + self.downlink_noise

    @cached_property
    def uplink_noise_var(self) -> np.ndarray:
        return super().uplink_noise_var + self.uplink_noise


@dataclass(frozen=True, eq=False)
class Batches:
    """Makes the examples of system `number` of a recipe, by running its `loop` up to the `model` that is trained.

    The model is the loop's codec, its upsampler, or a `JointModel` of both.
    """

    number: int
    system: TrainingSystem
    loop: FeedbackLoop
    model: Any
    training_users: Users
    validation_users: Users

    def batch(self, index: int) -> Inputs:
        """The model's inputs for training batch `index`."""
        rng = self._stream("batch", index)
        if self.system.keep_prepared:
            return self._draw_kept(rng)
        return self.model.training_inputs(self._training_example(rng), rng)

    def examples(self) -> Iterator[Example]:
        """Training examples without end."""
        return (self._training_example(self._stream("example", index)) for index in itertools.count())

    def first_inputs(self, count: int) -> Inputs:
        """The model's inputs for `count` training users, in one batch."""
        if self.system.keep_prepared:
            return {name: values[:count] for name, values in self._kept.items()}
        return _stacked(self._in_order(count, prepared=True), count)

    def validation_soundings(self) -> Iterator[Sounding]:
        """The same every time."""
        for index, users in enumerate(self.validation_users.runs(len(self.validation_users), self.system.batch)):
            yield self._sound(users, self._stream("validation", index))

    @cached_property
    def _validation_examples(self) -> list[Example]:
        return list(map(self._example, self.validation_soundings()))

    def validation_inputs(self) -> Iterator[Inputs]:
        for index, example in enumerate(self._validation_examples):
            yield self.model.training_inputs(example, self._stream("validation inputs", index))

    def memory_bytes(self) -> int:
        """An estimate of the memory that these batches take, apart from the users' paths."""
        rng = self._stream("size", 0)
        example = self._example(self._sound(next(self.training_users.runs(1, 1)), rng))
        kept = self.model.training_inputs(example, rng) if self.system.keep_prepared else example.arrays()
        in_use = len(self.validation_users) + 4 * self.system.batch
        return in_use * _size(example.arrays()) + (self.system.kept_examples or 0) * _size(kept)

    def _training_example(self, rng: np.random.Generator) -> Example:
        system = self.system
        if system.kept_examples and not system.keep_prepared:
            arrays = self._draw_kept(rng)
        else:
            parts = self.training_users.pick(_positions(len(self.training_users), system.batch, rng))
            arrays = _stacked((self._example(self._sound(part, rng)).arrays() for part in parts), system.batch)
        return self._shift(Example(uplink=arrays.pop("uplink", None), **arrays), rng)

    def _draw_kept(self, rng: np.random.Generator) -> Inputs:
        rows = _positions(self.system.kept_examples or 0, self.system.batch, rng)
        return {name: values[rows] for name, values in self._kept.items()}

    @cached_property
    def _kept(self) -> Inputs:
        count = self.system.kept_examples or 0
        return _stacked(self._in_order(count, self.system.keep_prepared), count)

    def _in_order(self, count: int, prepared: bool) -> Iterator[Inputs]:
        for index, users in enumerate(self.training_users.runs(count, _USERS_PER_PASS)):
            rng = self._stream("kept", index)
            example = self._example(self._sound(users, rng))
            yield self.model.training_inputs(self._shift(example, rng), rng) if prepared else example.arrays()

    def _sound(self, users: Channels, rng: np.random.Generator) -> Sounding:
        system = self.system
        if system.delay_stretch and isinstance(users, PathChannels):
            lowest, highest = np.log(system.delay_stretch)
            factors = np.exp(rng.uniform(lowest, highest, len(users)))
            users = stretched(users, factors, unshared_paths=system.channel.unshared_path_fraction > 0)
        noisy = rng.random(len(users)) >= system.noiseless_share
        snrs_db = [
            rng.uniform(*bounds, len(users)) if bounds else snr_db(users, system)
            for bounds, snr_db in ((system.csi_rs_snr_db, csi_rs_snr_db), (system.srs_snr_db, srs_snr_db))
        ]
        noise = [(noisy * 10 ** (-0.1 * snr_db)).astype(np.float32) for snr_db in snrs_db]
        # A seed of its own gives a user new noise each time that it is drawn.
        quiet = {name: getattr(system, name).model_copy(update={"snr_db": np.inf}) for name in ("csi_rs", "srs")}
        reseeded = system.model_copy(update=quiet | {"seed": int(rng.integers(2**62))})
        return _VariedSounding(users, reseeded, int(rng.choice(system.report_snapshots)), *noise)

    def _example(self, sounding: Sounding) -> Example:
        loop, source, noise_var = self.loop, sounding.pilots, sounding.noise_var
        if self.model is loop.codec:
            # Without noise the eigenvectors need not be found twice.
            source = loop.source(source, noise_var)
            is_clean = loop.reports_precoders and not noise_var.any()
            target = source if is_clean else loop.source(sounding.impaired(sounding.clean_pilots))
        else:
            target = sounding.impaired(sounding.truth)
            if self.model is loop.upsampler or (loop.upsampler and loop.upsampler.needs_noise_var):
                knowledge, _ = loop.step(sounding)
                source = knowledge.decoded if self.model is loop.upsampler else source
                noise_var = knowledge.report.noise_var
        uplink = sounding.uplink if self.model.needs_uplink else None
        return Example(source, target, uplink, noise_var, sounding.uplink_noise_var)

    def _shift(self, example: Example, rng: np.random.Generator) -> Example:
        panel, users = self.system.gnb.panel, len(example.source)
        if not self.system.angle_shift:
            return example
        if self.system.angle_shift == "azimuth":
            phases = beam_shift(panel, np.zeros(users), rng.uniform(0, panel.columns, users))
        else:
            phases = beam_shift(panel, rng.integers(panel.rows, size=users), rng.integers(panel.columns, size=users))
        grid = None if self.model is self.loop.codec else self.system.grid
        return shifted(example, phases, self.loop.reports_precoders, grid)

    def _stream(self, purpose: str, index: int) -> np.random.Generator:
        return stream(self.system.seed, f"training {purpose}", self.number, index)


def _positions(population: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(population, count, replace=population < count)


def _size(arrays: Inputs) -> int:
    return sum(values.nbytes for values in arrays.values())


def _stacked(parts: Iterable[Inputs], count: int) -> Inputs:
    """Joins parts that hold `count` users in all, with only one part in memory at a time."""
    whole: Inputs = {}
    filled = 0
    for part in parts:
        rows = len(next(iter(part.values())))
        if rows == count:
            return part
        whole = whole or {name: np.empty((count, *values.shape[1:]), values.dtype) for name, values in part.items()}
        for name, values in part.items():
            whole[name][filled : filled + rows] = values
        filled += rows
    return whole
