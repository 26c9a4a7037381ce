"""One system's training and validation batches. Batch n depends on the seed and n alone."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from csiloop.components import ChannelCodec, CsiloopError, Example, PrecoderCodec, Upsampler, make_codec

from ..channels.base import Channels
from ..channels.paths import PathChannels
from ..core.seeding import stream
from ..loop.feedback_loop import ue_precoders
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


class Feed:
    """Makes `layer`'s examples for system `number` of a recipe."""

    def __init__(self, number: int, system: TrainingSystem, layer: Any, training: Users, validation: Users) -> None:
        self.number, self.system, self.layer, self.grid = number, system, layer, system.grid
        self.training_users, self.validation_users = training, validation
        quiet = {name: getattr(system, name).model_copy(update={"snr_db": np.inf}) for name in ("csi_rs", "srs")}
        self._noiseless = system.model_copy(update=quiet)
        self._codec = None if system.codec is None else self._front_codec(dict(system.codec))

    def batch(self, index: int) -> Inputs:
        """The layer's inputs for training batch `index`."""
        rng = self._stream("batch", index)
        if self.system.keep_prepared:
            return self._draw_kept(rng)
        return self.layer.training_inputs(self._training_example(rng), rng)

    def examples(self) -> Iterator[Example]:
        """Training examples without end."""
        return (self._training_example(self._stream("example", index)) for index in itertools.count())

    def first_inputs(self, count: int) -> Inputs:
        """The layer's inputs for `count` training users, in one batch."""
        if self.system.keep_prepared:
            return {name: values[:count] for name, values in self._kept.items()}
        return _stacked(self._in_order(count, prepared=True), count)

    @cached_property
    def validation_examples(self) -> list[Example]:
        """The same every time, and never shifted."""
        runs = self.validation_users.runs(len(self.validation_users), self.system.batch)
        return [self._sound(users, self._stream("validation", index)) for index, users in enumerate(runs)]

    def validation_inputs(self) -> Iterator[Inputs]:
        for index, example in enumerate(self.validation_examples):
            yield self.layer.training_inputs(example, self._stream("validation inputs", index))

    def memory_bytes(self) -> int:
        """An estimate of what this feed keeps, apart from the users' paths."""
        rng = self._stream("size", 0)
        example = self._sound(next(self.training_users.runs(1, 1)), rng)
        kept = self.layer.training_inputs(example, rng) if self.system.keep_prepared else _arrays(example)
        in_use = len(self.validation_users) + 4 * self.system.batch
        return in_use * _size(_arrays(example)) + (self.system.kept_examples or 0) * _size(kept)

    def _training_example(self, rng: np.random.Generator) -> Example:
        system = self.system
        if system.kept_examples and not system.keep_prepared:
            arrays = self._draw_kept(rng)
        else:
            parts = self.training_users.pick(_positions(len(self.training_users), system.batch, rng))
            arrays = _stacked((_arrays(self._sound(part, rng)) for part in parts), system.batch)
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
            example = self._sound(users, rng)
            yield self.layer.training_inputs(self._shift(example, rng), rng) if prepared else _arrays(example)

    def _sound(self, users: Channels, rng: np.random.Generator) -> Example:
        system, layer = self.system, self.layer
        if system.delay_stretch and isinstance(users, PathChannels):
            lowest, highest = np.log(system.delay_stretch)
            users = stretched(users, np.exp(rng.uniform(lowest, highest, len(users))))
        noisy = rng.random(len(users)) >= system.noiseless_share
        noise = [
            (noisy * 10 ** (-0.1 * (rng.uniform(*bounds, len(users)) if bounds else fixed))).astype(np.float32)
            for bounds, fixed in ((system.csi_rs_snr_db, system.csi_rs.snr_db), (system.srs_snr_db, system.srs.snr_db))
        ]
        # A seed of its own gives a user new noise each time that it is drawn.
        reseeded = self._noiseless.model_copy(update={"seed": int(rng.integers(2**62))})
        sounding = _VariedSounding(users, reseeded, int(rng.choice(system.report_slots)), *noise)
        source, noise_var = sounding.pilots, sounding.noise_var
        if isinstance(layer, Upsampler):
            target = sounding.truth
            if self._codec is not None:
                bits = self._codec.encode(source)
                source = self._codec.decode(bits, sounding.uplink if self._codec.needs_uplink else None)
                noise_var = (noise_var + self._codec.distortion(bits)).astype(np.float32)
        elif isinstance(layer, PrecoderCodec):
            source = ue_precoders(source, self.grid, system.feedback, system.rank)
            clean = sounding.clean_pilots
            target = ue_precoders(clean, self.grid, system.feedback, system.rank) if noise_var.any() else source
        else:
            target = sounding.clean_pilots
        uplink = sounding.uplink if layer.needs_uplink else None
        return Example(source, target, uplink, noise_var, sounding.uplink_noise_var)

    def _shift(self, example: Example, rng: np.random.Generator) -> Example:
        panel, users = self.system.gnb.panel, len(example.source)
        if not self.system.angle_shift:
            return example
        if self.system.angle_shift == "azimuth":
            phases = beam_shift(panel, np.zeros(users), rng.uniform(0, panel.columns, users))
        else:
            phases = beam_shift(panel, rng.integers(panel.rows, size=users), rng.integers(panel.columns, size=users))
        grid = self.grid if isinstance(self.layer, Upsampler) else None
        return shifted(example, phases, isinstance(self.layer, PrecoderCodec), grid)

    def _front_codec(self, options: dict[str, Any]) -> ChannelCodec:
        name = options.pop("name")
        if self.system.ue.antennas > 1:
            options["rx_antennas"] = self.system.ue.antennas
        codec = make_codec(name, self.system.gnb.panel, self.grid.pilots, **options)
        if not isinstance(codec, ChannelCodec):
            raise CsiloopError(f"{name} reports precoders, which have no phase across subbands to upsample")
        return codec

    def _stream(self, purpose: str, index: int) -> np.random.Generator:
        return stream(self.system.seed, f"training {purpose}", self.number, index)


def _positions(population: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(population, count, replace=population < count)


def _arrays(example: Example) -> Inputs:
    return {name: values for name, values in vars(example).items() if values is not None}


def _size(arrays: Inputs) -> int:
    return sum(values.nbytes for values in arrays.values())


def _stacked(parts: Iterable[Inputs], count: int) -> Inputs:
    """The rows of parts that come from `count` users in all, without holding the parts."""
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
