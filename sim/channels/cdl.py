"""CDL-A to E (TR 38.901 7.7.1) from Sionna's tables.

Sionna's `CDL` class couples the rays anew on every call, so it cannot give two links the same ones.
"""

import json
from importlib.resources import files

import numpy as np

from .rays import Rays, headings_and_keys
from .settings import RaySettings

# TR 38.901 table 7.5-3.
RAY_OFFSETS = np.outer(
    [0.0447, 0.1413, 0.2492, 0.3715, 0.5129, 0.6797, 0.8844, 1.1481, 1.5195, 2.1551], [1, -1]
).ravel()


def draw_cdl(channel: RaySettings, users: int, rng: np.random.Generator) -> Rays:
    """Rays with the table's delays and powers. Users differ in their ray coupling and in the panel's bearing."""
    table = json.loads((files("sionna") / f"phy/channel/tr38901/models/{channel.model.upper()}.json").read_bytes())
    paths = len(table["delays"])
    shape = (users, paths, len(RAY_OFFSETS))
    direct = (np.arange(paths) == 0) & bool(table["los"])

    def angles(name: str, spread: str) -> np.ndarray:
        offsets = rng.permuted(np.broadcast_to(RAY_OFFSETS, shape), axis=-1) * ~direct[:, None]
        return np.radians(np.array(table[name])[:, None] + table[spread] * offsets).astype(np.float32)

    def everyone(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (users, *values.shape))

    powers = 10 ** (np.array(table["powers"]) / 10)
    shares = np.where(direct[:, None], np.arange(shape[2]) == 0, 1 / shape[2])
    bearings_deg = rng.uniform(-60, 60, users)
    if channel.bearing_deg is not None:
        bearings_deg[:] = channel.bearing_deg
    return Rays(
        powers=everyone((shares * powers[:, None] / powers.sum()).astype(np.float32)),
        aod=angles("aod", "cASD"),
        zod=angles("zod", "cZSD"),
        aoa=angles("aoa", "cASA"),
        zoa=angles("zoa", "cZSA"),
        xpr=np.full(shape, 10 ** (table["xpr"] / 10), np.float32),
        delays_s=everyone(1e-9 * channel.delay_spread_ns * np.array(table["delays"])),
        clusters=everyone(np.arange(paths)),
        direct=everyone(direct),
        gnb_orientation=np.outer(np.radians(bearings_deg), [1, 0, 0]),
        ue_orientation=everyone(np.array([np.pi, 0, 0])),
        # The tables give no distance. A fixed one would tie the two links' LOS phases together.
        distance_m=rng.uniform(50, 500, users),
        **headings_and_keys(rng, users),
    )
