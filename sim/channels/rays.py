"""The delays, angles and powers from which a user's downlink and uplink are both made."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .base import Index


class Rays(NamedTuple):
    """One draw of TR 38.901's steps 1 to 9. Angles are in radians, in global coordinates.

    [user, path, ray]: `powers`, the four angles, and `xpr`, the cross-polarisation ratio. Unused rays have no power.
    [user, path]: `delays_s`; `clusters`, which sub-clusters share; `direct`, true for the line of sight.
    [user, 3]: the orientations, as bearing, downtilt and slant.
    [user]: `distance_m`; `heading`, the direction of travel; `keys`, the seeds of each link's own phases and errors.
    Only UMa, UMi and RMa tell who is `indoor` [user], and only a layout gives `coupling` [user, field of `Coupling`].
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
    indoor: Any = None
    coupling: Any = None

    def take(self, users: Index) -> "Rays":
        return Rays._make(None if part is None else part[users] for part in self)

    def tilted(self, downtilt: float | None) -> "Rays":
        """With the gNB's panel at this downtilt, if one is given."""
        if downtilt is None:
            return self
        return self._replace(gnb_orientation=self.gnb_orientation * [1, 0, 1] + [0, downtilt, 0])


def join_rays(parts: Sequence[Rays]) -> Rays:
    return Rays._make(None if field[0] is None else np.concatenate(field) for field in zip(*parts, strict=True))


def headings_and_keys(rng: np.random.Generator, users: int) -> dict[str, np.ndarray]:
    """The two fields of `Rays` that every model draws alike."""
    return {"heading": rng.uniform(-np.pi, np.pi, users), "keys": rng.integers(2**63, size=users)}
