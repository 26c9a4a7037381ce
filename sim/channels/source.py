"""The users of a deployment, drawn when they are asked for."""

import functools
from typing import Literal

import numpy as np

from csiloop.components import CsiloopError

from ..core.seeding import stream
from .base import CLASS_EDGES_S, CLASS_NAMES, ChannelSource
from .cdl import draw_cdl
from .paths import PathChannels, Paths, join, rms_delay_spread
from .random_paths import draw_random_paths
from .rays import Rays, join_rays
from .settings import ChannelSettings, Deployment
from .synthesis import link_paths

Split = Literal["test", "train", "validation"]

# Users are drawn in blocks of this size whatever is asked for. Changing it changes every seed's channels.
_BLOCK_USERS = 256
_CANDIDATES_PER_DRAW = 768
_MOST_DRAWS = 200


def open_channels(deployment: Deployment, split: Split = "test") -> ChannelSource:
    """The deployment's channel file, or else its drawn users. Drawn splits share no user, whatever their seeds."""
    if deployment.channel.file is None:
        return DrawnChannels(deployment, split)
    from .store import open_channel_file

    return open_channel_file(deployment.channel.file)


class DrawnChannels:
    """A `ChannelSource` whose user i depends only on the deployment, the split and i."""

    def __init__(self, deployment: Deployment, split: Split) -> None:
        self.deployment = Deployment(**{name: getattr(deployment, name) for name in Deployment.model_fields})
        self.split = split

    def __len__(self) -> int:
        return self.deployment.channel.users

    def __getitem__(self, users: slice) -> PathChannels:
        ids = np.arange(*users.indices(len(self)))
        if not len(ids):
            return self[:1][:0]
        return join([self._channels(part) for part in np.split(ids, np.flatnonzero(np.diff(ids // _BLOCK_USERS)) + 1)])

    def _channels(self, ids: np.ndarray) -> PathChannels:
        deployment, channel, carrier = self.deployment, self.deployment.channel, self.deployment.carrier
        # Leaving out what the rays do not depend on lets the points of a sweep share them.
        drop = ChannelSettings(**channel.model_dump(include=_DECIDES_RAYS))
        block = _block(deployment.model_copy(update={"channel": drop}), self.split, int(ids[0]) // _BLOCK_USERS)
        rays = block.take(ids % _BLOCK_USERS)
        times_s = 1e-3 * channel.slot_ms * np.arange(channel.slots)
        downlink = link_paths(rays, deployment, "downlink", times_s)
        uplink = _with_reciprocity_errors(link_paths(rays, deployment, "uplink", times_s), rays, channel)
        links = (paths.normalized(carrier.spacing_hz, carrier.width) for paths in (downlink, uplink))
        return PathChannels(deployment.gnb.panel, carrier, times_s, ids, _delay_spread_s(downlink), *links)


_DECIDES_RAYS = {
    "model",
    "line_of_sight",
    "indoor_fraction",
    "site_distance_m",
    "class_mix",
    "delay_spread_ns",
    "bearing_deg",
}


@functools.lru_cache(maxsize=8)
def _block(deployment: Deployment, split: Split, index: int) -> Rays:
    model, rng = deployment.channel.model, stream(deployment.seed, f"{split} rays", index)
    if model != "uma":
        return (draw_cdl if model.startswith("cdl") else draw_random_paths)(deployment, _BLOCK_USERS, rng)
    from .uma import draw_uma

    if deployment.channel.class_mix is None:
        return draw_uma(deployment, _BLOCK_USERS, rng)

    # Steps of the golden ratio keep the mix right over any run of users.
    shares = np.cumsum(deployment.channel.class_mix) / sum(deployment.channel.class_mix)
    wanted = np.digitize((index * _BLOCK_USERS + 0.5 + np.arange(_BLOCK_USERS)) * (np.sqrt(5) - 1) / 2 % 1, shares[:-1])
    missing = np.bincount(wanted, minlength=len(CLASS_NAMES))
    kept, kept_classes = [], []
    for _ in range(_MOST_DRAWS):
        candidates = draw_uma(deployment, _CANDIDATES_PER_DRAW, rng)
        spread_s = _delay_spread_s(link_paths(candidates, deployment, "downlink", np.zeros(1)))
        for kind, count in enumerate(missing):
            members = np.flatnonzero(np.digitize(spread_s, CLASS_EDGES_S) == kind)[:count]
            kept.append(candidates.take(members))
            kept_classes += [kind] * len(members)
            missing[kind] -= len(members)
        if not missing.any():
            order = np.empty(_BLOCK_USERS, int)
            order[np.argsort(wanted, kind="stable")] = np.argsort(kept_classes, kind="stable")
            return join_rays(kept).take(order)
    raise CsiloopError(f"channel.class_mix: the {CLASS_NAMES[missing.argmax()]} class is too rare in this deployment")


def _delay_spread_s(downlink: Paths) -> np.ndarray:
    """Taken at the first snapshot, so that a user's class does not depend on speed or duration."""
    return rms_delay_spread(downlink.delays_s, Paths(downlink.gains[:, :1], downlink.delays_s).powers())


def _with_reciprocity_errors(uplink: Paths, rays: Rays, channel: ChannelSettings) -> Paths:
    gains, (ports, paths) = uplink.gains, uplink.gains.shape[-2:]
    streams = [stream(int(key), "reciprocity") for key in rays.keys]
    offsets_s = 1e-9 * channel.timing_offset_ns * np.array([rng.uniform(-1, 1) for rng in streams])
    if channel.calibration_error_db or channel.calibration_error_deg or channel.cluster_mismatch_db:
        normal = np.array([rng.standard_normal(2 * ports + paths) for rng in streams])
        level, phase, cluster = np.split(normal, [ports, 2 * ports], axis=1)
        per_port = 10 ** (channel.calibration_error_db * level / 20) * np.exp(
            1j * np.radians(channel.calibration_error_deg) * phase
        )
        per_path = 10 ** (channel.cluster_mismatch_db * np.take_along_axis(cluster, rays.clusters, axis=1) / 20)
        gains = gains * (per_port[:, :, None] * per_path[:, None]).astype(np.complex64)[:, None, None]
    return Paths(gains, uplink.delays_s + offsets_s[:, None])
