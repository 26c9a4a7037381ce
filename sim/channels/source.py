"""The users of a deployment, drawn when they are asked for."""

import functools
from typing import Literal, NamedTuple, cast

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.chunks import CHUNK_ENTRIES, chunk_slices

from ..core.memory import require_memory
from ..core.seeding import stream
from ..core.settings import part_of
from .base import CLASS_EDGES_S, CLASS_NAMES, ChannelSource, LinkBudget
from .budget import Coupling, link_budget
from .cdl import draw_cdl
from .paths import PathChannels, Paths, join, rms_delay_spread
from .random_paths import draw_random_paths
from .rays import Rays, join_rays
from .reciprocity import uplink_rays, with_reciprocity_errors
from .settings import SYSTEM_LEVEL, CarrierSettings, ChannelSettings, Deployment, RaySettings, SiteSettings
from .sionna_model import SionnaModel
from .store import open_channel_file
from .synthesis import Arrays, link_paths

Split = Literal["test", "train", "validation"]
_Links = tuple[Paths, Paths | None, LinkBudget | None]

# Users are drawn in blocks of this size whatever is asked for. Changing it changes every seed's channels.
_BLOCK_USERS = 256
_CANDIDATES_PER_DRAW = 768
_MOST_DRAWS = 200
# The other cells' uplink interference is a mean over this many users.
_INTERFERING_USERS = 512
# Snapshots times antenna pairs in one call of a model object. Sionna holds hundreds of rays for each.
_ENTRIES_PER_CALL = 2**14
# UMa's number of paths. Sizes are estimated with it, so that a request is refused before any model is loaded.
USUAL_PATHS = 24


def open_channels(deployment: Deployment, split: Split = "test") -> ChannelSource:
    """The deployment's channel file, or else its drawn users. Drawn splits share no user, whatever their seeds."""
    if deployment.channel.file is not None:
        return open_channel_file(deployment.channel.file)
    return (DrawnChannels if isinstance(deployment.channel.model, str) else ModelObjectChannels)(deployment, split)


def sample_delay_spreads(deployment: Deployment) -> np.ndarray:
    """The RMS delay spreads of the first 256 users at most, in seconds. For CDL it is the one that was asked for."""
    users = slice(min(_BLOCK_USERS, deployment.channel.users))
    if deployment.channel.file is not None:
        return open_channel_file(deployment.channel.file).delay_spreads_s(users)
    if str(deployment.channel.model).startswith("cdl"):
        return np.array([1e-9 * deployment.channel.delay_spread_ns])
    if isinstance(deployment.channel.model, str):
        deployment = deployment.model_copy(update={"channel": deployment.channel.model_copy(update={"slots": 1})})
    source = open_channels(deployment)
    return np.concatenate([source[some].delay_spread_s for some in chunk_slices(users.stop, 32)])


class _RayKey(NamedTuple):
    """Everything that decides the rays. Sweep points that differ in nothing else share them."""

    seed: int
    split: Split
    channel: RaySettings
    arrays: Arrays
    sites: SiteSettings | None = None
    uplink_hz: float = 0


class DrawnChannels:
    """A `ChannelSource` whose user i depends only on the deployment, the split and i."""

    has_uplink = True

    def __init__(self, deployment: Deployment, split: Split) -> None:
        self.deployment, self.split, self.block_users = part_of(deployment, Deployment), split, _BLOCK_USERS

    def __len__(self) -> int:
        return self.deployment.channel.users

    def __getitem__(self, users: slice) -> PathChannels:
        ids, channel, carrier = np.arange(*users.indices(len(self))), self.deployment.channel, self.deployment.carrier
        if not len(ids):
            return self[:1][:0]
        parts, panel, times_s = [], self.deployment.gnb.panel, 1e-3 * channel.slot_ms * np.arange(channel.slots)
        for some in np.split(ids, np.flatnonzero(np.diff(ids // self.block_users)) + 1):
            downlink, uplink, budget = self._links(int(some[0]) // self.block_users, some % self.block_users, times_s)
            spread_s = _delay_spread_s(downlink)
            for link in filter(None, (downlink, uplink)):
                _normalize_in_place(link, carrier)
            parts.append(PathChannels(panel, carrier, times_s, some, spread_s, downlink, uplink, budget=budget))
        return join(parts)

    def _links(self, block: int, rows: np.ndarray, times_s: np.ndarray) -> _Links:
        """The downlink and the uplink of some users of one block, at any scale, and their link budget."""
        deployment, channel, carrier = self.deployment, self.deployment.channel, self.deployment.carrier
        arrays = Arrays(deployment.gnb, deployment.ue, 1e9 * carrier.downlink_ghz)
        key = _RayKey(deployment.seed, self.split, part_of(channel, RaySettings), arrays)
        if deployment.layout.enabled:
            key = key._replace(sites=part_of(deployment.layout, SiteSettings), uplink_hz=1e9 * carrier.uplink_ghz)
        rays, budget = _ray_block(key, block).take(rows), None
        if key.sites:
            interferers = _interferers(key._replace(seed=0, split="test"))
            budget = link_budget(Coupling(*rays.coupling.T), interferers, deployment.layout, carrier)
        travel_m = _speeds_kmh(rays, channel)[:, None] / 3.6 * times_s
        downlink = link_paths(rays, arrays, "downlink", arrays.downlink_hz, travel_m)
        uplink = link_paths(uplink_rays(rays, channel), arrays, "uplink", 1e9 * carrier.uplink_ghz, travel_m)
        return downlink, with_reciprocity_errors(uplink, rays, channel), budget


class ModelObjectChannels(DrawnChannels):
    """The downlinks of a `SionnaModel`. Each block of users is one call of the model, with a seed of its own."""

    has_uplink = False

    def __init__(self, deployment: Deployment, split: Split) -> None:
        super().__init__(deployment, split)
        self.model = cast(SionnaModel, deployment.channel.model)
        entries = deployment.user_entries
        if self.model.redrawable:
            self.batch_size = int(np.clip(_ENTRIES_PER_CALL // (entries * self.model.receivers), 1, 64))
        elif split == "test":
            self.batch_size = -(-len(self) // self.model.receivers)
            require_memory("one call of channel.model", 8 * USUAL_PATHS * entries * len(self), "channel.users")
        else:
            raise CsiloopError("channel.model has no other users to train on; write its users to a channel file")
        self.block_users = self.batch_size * self.model.receivers

    def _links(self, block: int, rows: np.ndarray, times_s: np.ndarray) -> _Links:
        channel, carrier = self.deployment.channel, self.deployment.carrier
        seed = int(stream(self.deployment.seed, f"{self.split} model", block).integers(2**32))
        gains, delays_s = _model_block(self.model, seed, self.batch_size, channel.slots, 1e-3 * channel.slot_ms)
        # Sionna counts frequencies from the middle of the band, and csiloop from its lowest subcarrier.
        turn = np.exp(2j * np.pi * (carrier.width // 2) * carrier.spacing_hz * delays_s[rows]).astype(np.complex64)
        return Paths(gains[rows] * turn[:, None, None, None], delays_s[rows]), None, None


_model_block = functools.lru_cache(maxsize=2)(SionnaModel.draw)


@functools.lru_cache(maxsize=8)
def _ray_block(key: _RayKey, index: int) -> Rays:
    """The rays of block `index` of the users."""
    channel, arrays, rng = key.channel, key.arrays, stream(key.seed, f"{key.split} rays", index)
    if channel.class_mix is None:
        return _draw_rays(key, _BLOCK_USERS, rng)

    # Each user is assigned a class, and candidates are drawn until every place is filled.
    # Steps of the golden ratio spread the classes evenly, so that any run of users has the mix that was asked for.
    shares = np.cumsum(channel.class_mix) / sum(channel.class_mix)
    wanted = np.digitize((index * _BLOCK_USERS + 0.5 + np.arange(_BLOCK_USERS)) * (np.sqrt(5) - 1) / 2 % 1, shares[:-1])
    missing = np.bincount(wanted, minlength=len(CLASS_NAMES))
    kept, kept_classes = [], []
    for _ in range(_MOST_DRAWS):
        candidates = _draw_rays(key, _CANDIDATES_PER_DRAW, rng)
        spread_s = np.empty(_CANDIDATES_PER_DRAW)
        for some in chunk_slices(len(spread_s), CHUNK_ENTRIES // (arrays.ue.antennas * arrays.gnb.panel.ports)):
            downlink = link_paths(candidates.take(some), arrays, "downlink", arrays.downlink_hz, np.zeros(1))
            spread_s[some] = _delay_spread_s(downlink)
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


def _draw_rays(key: _RayKey, users: int, rng: np.random.Generator) -> Rays:
    channel, arrays = key.channel, key.arrays
    if channel.model == "random-paths":
        rays = draw_random_paths(users, rng)
    elif channel.model not in SYSTEM_LEVEL:
        rays = draw_cdl(channel, users, rng)
    elif key.sites:
        # This module and the next are imported here because they load TensorFlow.
        from .layout import Layout

        rays = Layout(channel, key.sites, arrays, key.uplink_hz).draw_rays(users, rng)
    else:
        from .system_level import draw_system_level

        rays = draw_system_level(channel, arrays.downlink_hz, users, rng)
    return rays.tilted(arrays.gnb.downtilt)


@functools.lru_cache(maxsize=8)
def _interferers(key: _RayKey) -> Coupling:
    """Users that stand for those of the other cells."""
    return Coupling(*_draw_rays(key, _INTERFERING_USERS, stream(key.seed, "interferers")).coupling.T)


def _speeds_kmh(rays: Rays, channel: ChannelSettings) -> np.ndarray:
    speeds = np.full(len(rays.keys), channel.speed_kmh, float)
    if channel.max_speed_kmh is not None:
        speeds[:] = [stream(int(key), "speed").uniform(channel.speed_kmh, channel.max_speed_kmh) for key in rays.keys]
    return speeds if channel.indoor_speed_kmh is None else np.where(rays.indoor, channel.indoor_speed_kmh, speeds)


def _normalize_in_place(paths: Paths, carrier: CarrierSettings) -> None:
    """A few users at a time, since the working copies of long runs take several times their size."""
    gains, delays_s = paths
    for some in chunk_slices(len(gains), 4 * CHUNK_ENTRIES // gains[0].size):
        gains[some] = Paths(gains[some], delays_s[some]).normalized(carrier.spacing_hz, carrier.width).gains


def _delay_spread_s(downlink: Paths) -> np.ndarray:
    """Taken at the first snapshot, so that a user's class does not depend on speed or duration."""
    return rms_delay_spread(downlink.delays_s, Paths(downlink.gains[:, :1], downlink.delays_s).powers())
