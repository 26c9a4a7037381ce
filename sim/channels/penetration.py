"""The loss through walls and car bodies of TR 38.901 7.4.3.

Sionna 1.2.2 draws it anew for each link and call, and has neither cars nor the wall for carriers below 6 GHz.
"""

from typing import NamedTuple

import numpy as np

from .settings import SiteSettings

_INDOOR_DB_PER_M = 0.5
_OLD_WALL_DB = 20
_LOW_LOSS_DEVIATION_DB, _HIGH_LOSS_DEVIATION_DB = 4.4, 6.5
_CAR_DB, _CAR_DEVIATION_DB = 9, 5


class Penetration(NamedTuple):
    """What is between users and the open air.

    [user, site]: `indoor_distance_m`, and `fixed_db`, the loss that is the same at every carrier.
    [user]: who is behind a `low_loss` wall, and who behind a `high_loss` one.
    """

    indoor_distance_m: np.ndarray
    fixed_db: np.ndarray
    low_loss: np.ndarray
    high_loss: np.ndarray

    def loss_db(self, carrier_hz: float) -> np.ndarray:
        """Tables 7.4.3-1 and 7.4.3-2, [user, site]."""
        ghz = carrier_hz / 1e9
        glass, coated_glass, concrete = 10 ** (-np.array([2 + 0.2 * ghz, 23 + 0.3 * ghz, 5 + 4 * ghz]) / 10)
        low_db, high_db = 5 - 10 * np.log10([0.3 * glass + 0.7 * concrete, 0.7 * coated_glass + 0.3 * concrete])
        return self.fixed_db + (self.low_loss * low_db + self.high_loss * high_db)[:, None]


def draw_penetration(
    indoor: np.ndarray, sites: int, model: str, carrier_hz: float, settings: SiteSettings, rng: np.random.Generator
) -> Penetration:
    """The buildings of the users that are `indoor` [user], and the cars of the others."""
    users = len(indoor)
    kind, normal, depths = rng.random(users), rng.standard_normal(users), rng.random((users, sites))
    car_db = (~indoor & (kind < settings.in_car_fraction)) * (_CAR_DB + _CAR_DEVIATION_DB * normal)
    if settings.high_loss_fraction is None and model != "rma" and carrier_hz < 6e9:
        # Table 7.4.3-3, in which each link has its own distance.
        low = high = np.zeros(users, bool)
        wall_db = indoor * _OLD_WALL_DB
    else:
        high = indoor & (kind < (settings.high_loss_fraction or 0))
        low = indoor & ~high
        wall_db = (low * _LOW_LOSS_DEVIATION_DB + high * _HIGH_LOSS_DEVIATION_DB) * normal
        depths[:] = depths[:, :2].min(axis=1, keepdims=True)
    distance_m = (10 if model == "rma" else 25) * depths * indoor[:, None]
    return Penetration(distance_m, (car_db + wall_db)[:, None] + _INDOOR_DB_PER_M * distance_m, low, high)
