"""The delays, angles and powers that a user's downlink and uplink share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .base import Index


class Rays(NamedTuple):
    """One draw of TR 38.901's steps 1 to 9. Angles are in radians, in global coordinates.

    [user, path, ray]: `powers`, the four angles, and `xpr`, the cross-polarisation ratio. Unused rays have no power.
    [user, path]: `delays_s`; `clusters`, which sub-clusters share; `direct`, true for the line of sight.
    [user, 3]: the orientations, as bearing, downtilt and slant.
    [user]: `distance_m`; `heading`, the direction of travel; `keys`, the seeds of each link's own phases and errors.
    """

    powers: np.ndarray
    aod: np.ndarray
    zod: np.ndarray
    aoa: np.ndarray
    zoa: np.ndarray
    xpr: np.ndarray
    delays_s: np.ndarray
    clusters: np.ndarray
    direct: np.ndarray
    gnb_orientation: np.ndarray
    ue_orientation: np.ndarray
    distance_m: np.ndarray
    heading: np.ndarray
    keys: np.ndarray

    def take(self, users: Index) -> "Rays":
        return Rays(*(part[users] for part in self))


def join_rays(parts: Sequence[Rays]) -> Rays:
    return Rays(*map(np.concatenate, zip(*parts, strict=True)))


def headings_and_keys(rng: np.random.Generator, users: int) -> dict[str, np.ndarray]:
    """The two fields of `Rays` that every model draws alike."""
    return {"heading": rng.uniform(-np.pi, np.pi, users), "keys": rng.integers(2**63, size=users)}
