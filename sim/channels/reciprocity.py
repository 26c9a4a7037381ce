"""How a user's uplink departs from its downlink. Nothing here changes the downlink."""

import numpy as np

from ..core.seeding import stream
from .paths import Paths
from .rays import Rays
from .settings import ReciprocitySettings

_ANGLES = ("aod", "zod", "aoa", "zoa")


def uplink_rays(rays: Rays, errors: ReciprocitySettings) -> Rays:
    """The rays as the uplink has them: some paths replaced by others, and every path's delay and angles moved.

    A path's rays move together. The random numbers do not depend on the errors' sizes, so a sweep's points are paired.
    """
    if not (errors.delay_mismatch_ns or errors.angle_mismatch_deg or errors.unshared_path_fraction):
        return rays
    powers = rays.powers.sum(axis=-1, dtype=float)
    streams, paths = [stream(int(key), "uplink rays") for key in rays.keys], powers.shape[1]
    # Each of these is [user, path], and the normal ones have the four angles before that.
    chance = np.array([rng.random(paths) for rng in streams])
    arrival = np.array([rng.exponential(size=paths) for rng in streams])
    delay_error = np.array([rng.standard_normal(paths) for rng in streams])
    angle_errors, directions = np.stack([rng.standard_normal((2, len(_ANGLES), paths)) for rng in streams], axis=2)

    # The line of sight is geometry, so both links have it. New paths follow the statistics of the scattered ones.
    used, scattered = powers > 0, np.where(rays.direct, 0, powers)
    replaced = (scattered > 0) & (chance < errors.unshared_path_fraction)
    weights = scattered / scattered.sum(axis=1, keepdims=True)

    first_s = rays.delays_s.min(axis=1, keepdims=True, where=used, initial=np.inf)
    new_delays_s = first_s + arrival * (weights * (rays.delays_s - first_s)).sum(axis=1, keepdims=True)
    delays_s = np.where(replaced, new_delays_s, rays.delays_s) + 1e-9 * errors.delay_mismatch_ns * delay_error * used

    moved = {}
    for name, error, direction in zip(_ANGLES, angle_errors, directions, strict=True):
        angles = getattr(rays, name)
        centres = np.angle((rays.powers * np.exp(1j * angles)).sum(axis=-1))
        # TR 38.901 annex A: the mean angle and the spread of the wrapped Gaussian that has this mean phasor.
        mean = (weights * np.exp(1j * centres)).sum(axis=1, keepdims=True)
        new_centres = np.angle(mean) + direction * np.sqrt(-2 * np.log(np.clip(np.abs(mean), 1e-6, 1)))
        turn = replaced * (new_centres - centres) + np.radians(errors.angle_mismatch_deg) * error
        moved[name] = angles + turn[..., None].astype(angles.dtype)
    return rays._replace(delays_s=delays_s, **moved)


def with_reciprocity_errors(uplink: Paths, rays: Rays, errors: ReciprocitySettings) -> Paths:
    """The uplink with each user's timing offset, port calibration errors and cluster power mismatch."""
    gains, (ports, paths) = uplink.gains, uplink.gains.shape[-2:]
    streams = [stream(int(key), "reciprocity") for key in rays.keys]
    offsets_s = 1e-9 * errors.timing_offset_ns * np.array([rng.uniform(-1, 1) for rng in streams])
    if errors.calibration_error_db or errors.calibration_error_deg or errors.cluster_mismatch_db:
        normal = np.array([rng.standard_normal(2 * ports + paths) for rng in streams])
        level, phase, cluster = np.split(normal, [ports, 2 * ports], axis=1)
        per_port = 10 ** (errors.calibration_error_db * level / 20) * np.exp(
            1j * np.radians(errors.calibration_error_deg) * phase
        )
        per_path = 10 ** (errors.cluster_mismatch_db * np.take_along_axis(cluster, rays.clusters, axis=1) / 20)
        gains *= (per_port[:, :, None] * per_path[:, None]).astype(np.complex64)[:, None, None]
    return Paths(gains, uplink.delays_s + offsets_s[:, None])
