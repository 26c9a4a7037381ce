"""A system's training and validation users, and which users of a channel file stay unseen."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.checkpoint import Checkpoint

from ..channels.base import Channels, ChannelSource
from ..channels.paths import PathChannels, Paths
from ..channels.settings import Deployment
from ..channels.source import open_channels
from ..channels.store import open_channel_file
from ..core.settings import part_of
from .recipe import TrainingSystem

_USERS_PER_DRAW = 256


def file_split(users: int) -> dict[str, range]:
    """Splits a file's users 80 : 10 : 10, in unbroken runs, because neighbours along a track are near copies."""
    if users < 3:
        raise CsiloopError(f"training on a file needs at least 3 users to split, and this one has {users}")
    tenth = max(1, users // 10)
    edges = (0, users - 2 * tenth, users - tenth, users)
    return {name: range(*edges[index : index + 2]) for index, name in enumerate(("train", "validation", "test"))}


def describe_split(file: Path) -> dict[str, Any]:
    """What a checkpoint records of a file that it was trained on."""
    source = open_channel_file(file)
    runs = {name: [run.start, run.stop] for name, run in file_split(len(source)).items()}
    first_user = float(source[:1].delay_spread_s[0])
    return {"name": file.name, "fingerprint": source.fingerprint, "first_delay_spread_s": first_user} | runs


def held_out_users(checkpoint: Checkpoint, file: Path) -> range | None:
    """The users of `file` that the checkpoint never saw, or None if it was not trained on that file."""
    for trained_on in checkpoint.training.get("files", ()):
        if trained_on["fingerprint"] == open_channel_file(file).fingerprint:
            return range(*trained_on["test"])
    return None


def refuse_seen_users(checkpoint: Checkpoint, deployment: Deployment) -> None:
    """Refuses users that a training file holds under another name: drawn again from its seed, or stored again."""
    file = deployment.channel.file
    for trained_on in checkpoint.training.get("files", ()):
        if file and trained_on["fingerprint"] == open_channel_file(file).fingerprint:
            continue
        # No two drawn users have the same delay spread to seven digits.
        spread_s = trained_on["first_delay_spread_s"]
        if spread_s and math.isclose(open_channels(deployment)[:1].delay_spread_s[0], spread_s, rel_tol=1e-7):
            raise CsiloopError(
                f"this {checkpoint.method} checkpoint was trained on these very users, in {trained_on['name']}; "
                f"use --channels {trained_on['name']}, which scores its held-out users, or another seed"
            )


@dataclass(frozen=True, eq=False)
class Users:
    """The users `ids` of a source."""

    source: ChannelSource
    ids: range

    def __len__(self) -> int:
        return len(self.ids)

    def runs(self, count: int, size: int) -> Iterator[Channels]:
        """`count` users in order, at most `size` at a time, starting over after the last."""
        done = 0
        while done < count:
            run = self.ids[done % len(self) :][: min(size, count - done)]
            yield self.source[run.start : run.stop]
            done += len(run)

    def pick(self, positions: np.ndarray) -> list[Channels]:
        """Some users in any order, read one by one so that memory does not grow with the file."""
        return [self.source[self.ids[position] : self.ids[position] + 1] for position in positions]


class UsersInMemory(Users):
    """Drawn users, which stay in memory as paths once the first is picked."""

    def pick(self, positions: np.ndarray) -> list[Channels]:
        return [self._paths[positions]]

    @functools.cached_property
    def _paths(self) -> PathChannels:
        # Filling one array in place needs half the memory of joining the parts.
        first: Any = self.source[:1]
        paths = first[np.zeros(len(self), int)]
        for part in self.runs(len(self), _USERS_PER_DRAW):
            for whole, some in zip(_per_user_arrays(paths), _per_user_arrays(part), strict=True):
                whole[part.user_ids] = some
        return paths

    @property
    def memory_bytes(self) -> int:
        return len(self) * sum(array.nbytes for array in _per_user_arrays(self.source[:1]))


def _per_user_arrays(channels: Any) -> list[np.ndarray]:
    optional = (*(channels.uplink or ()), *(channels.budget or ()))
    return [channels.user_ids, channels.delay_spread_s, *channels.downlink, *optional]


class UserPools:
    """Hands out each system's users. Systems with one deployment share them, and other deployments get other rays."""

    def __init__(self) -> None:
        self.training: dict[Deployment, Users] = {}

    def open(self, system: TrainingSystem) -> tuple[Users, Users]:
        """The training users and the validation users."""
        if system.channel.file is not None:
            file = open_channel_file(system.channel.file)
            training, validation, _ = file_split(len(file)).values()
            return Users(file, training[: system.training_users]), Users(file, validation[: system.validation_users])

        def deployment(users: int, seed: int) -> Deployment:
            channel = system.channel.model_copy(update={"users": users})
            return part_of(system, Deployment).model_copy(update={"seed": seed, "channel": channel})

        key = deployment(system.drawn_users, system.seed)
        seed = 1000 * system.seed + [*self.training, key].index(key)
        if key not in self.training:
            source = open_channels(deployment(system.drawn_users, seed), "train")
            self.training[key] = UsersInMemory(source, range(len(source)))
        source = open_channels(deployment(system.validation_users, seed), "validation")
        return self.training[key], Users(source, range(len(source)))


def stretched(channels: PathChannels, factors: np.ndarray, unshared_paths: bool = False) -> PathChannels:
    """With each drawn user's delays multiplied by `factors` [user]. The offsets between the links stay as they were.

    With `unshared_paths` the links' paths do not pair up, so the uplink's delays are multiplied, offsets and all.
    """
    carrier = channels.carrier

    def later(paths: Paths) -> Paths:
        added_s = (factors[:, None] - 1) * (paths if unshared_paths else channels.downlink).delays_s
        return Paths(paths.gains, paths.delays_s + added_s).normalized(carrier.spacing_hz, carrier.width)

    downlink, uplink = later(channels.downlink), channels.uplink and later(channels.uplink)
    return replace(channels, downlink=downlink, uplink=uplink, delay_spread_s=channels.delay_spread_s * factors)
