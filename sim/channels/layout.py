"""Users of a hexagonal layout of three-sector sites. Importing this module loads TensorFlow.

Each user is dropped near the middle site and joins the sector that it hears best, at whichever site. All sectors are
alike, so that one is taken as the simulated cell. This gives the statistics of wrap-around, and wastes no user.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .budget import Coupling
from .penetration import draw_penetration
from .rays import Rays
from .settings import RaySettings, SiteSettings
from .synthesis import Arrays, port_gain
from .system_level import as_rays, generators, sector_topology, seeded_sionna

# isort: split
import tensorflow as tf
from sionna.phy.channel import set_3gpp_scenario_parameters, tr38901
from sionna.sys import HexGrid

# Each sector faces a neighbouring site, as in TR 38.901. Sionna's own topology turns them by 30°.
SECTOR_BEARINGS = np.radians([30, 150, 270])
_LSP_NAMES = ("ds", "asd", "asa", "sf", "k_factor", "zsa", "zsd")


class Drop(NamedTuple):
    """Users with their links to the sectors that serve them.

    `topology` has the arguments of Sionna's `set_topology`, `outdoor_los` [user, 1, 1] the LOS state outside any wall,
    and `lsp` Sionna's large-scale parameters.
    """

    topology: tuple[np.ndarray, ...]
    outdoor_los: np.ndarray
    lsp: Any
    coupling: Coupling


@dataclass(frozen=True)
class Layout:
    channel: RaySettings
    sites: SiteSettings
    arrays: Arrays
    uplink_hz: float

    def draw_rays(self, users: int, rng: np.random.Generator) -> Rays:
        """The rays of each user's serving link, for the place, LOS state and shadowing that made it the best."""
        drop = self.drop(users, rng)
        scenario, _, draw_rays = generators(self.channel.model, self.arrays.downlink_hz, None)
        with seeded_sionna(int(rng.integers(2**63))):
            scenario.set_topology(*map(tf.constant, drop.topology))
            scenario.set_outdoor_los(tf.constant(drop.outdoor_los))
            draw_rays.topology_updated_callback()
            rays = as_rays(scenario, drop.lsp, draw_rays(drop.lsp), rng)
        return rays._replace(coupling=np.stack(drop.coupling, axis=1))

    def drop(self, users: int, rng: np.random.Generator) -> Drop:
        """Steps 1 to 4 of TR 38.901 7.5 for every site, and the attachment of its large-scale calibration, 7.8.1."""
        channel, downlink_hz, user = self.channel, self.arrays.downlink_hz, np.arange(users)
        scenario, draw_lsp, _ = generators(channel.model, downlink_hz, None)
        with seeded_sionna(int(rng.integers(2**63))):
            topology = self._topology(users, rng)
            ue_places, site_places, ue_orientations, site_orientations, velocities, indoor = topology
            walls = draw_penetration(indoor[:, 0], site_places.shape[1], channel.model, downlink_hz, self.sites, rng)
            scenario.set_topology(*map(tf.constant, topology))
            chance = scenario.los_probability_from(walls.indoor_distance_m[..., None])
            los = rng.random(chance.shape) < (chance if channel.line_of_sight is None else channel.line_of_sight)
            scenario.set_outdoor_los(tf.constant(los))
            draw_lsp.topology_updated_callback()
            lsp = draw_lsp()

        # A site's sectors share its path loss and shadowing, and differ in where they face.
        sectors = site_orientations[0, :1] + np.outer(SECTOR_BEARINGS, [1, 0, 0])
        angles = [np.radians(angle.numpy())[None, ..., 0] for angle in (scenario.los_zod, scenario.los_aod)]
        seed = int(rng.integers(2**63))

        def gains(carrier_hz: float) -> np.ndarray:
            """[user, site and sector]."""
            at_carrier = generators(channel.model, carrier_hz, None)[0]
            # UMa's path loss draws a height of the surroundings, which both carriers share.
            with seeded_sionna(seed):
                at_carrier.set_topology(*map(tf.constant, topology))
                at_carrier.set_outdoor_los(tf.constant(los))
            loss_db = at_carrier.basic_pathloss.numpy()[..., 0] + walls.loss_db(carrier_hz)
            by_site = lsp.sf.numpy()[..., 0] * 10 ** (-loss_db / 10)
            by_sector = by_site * port_gain(self.arrays, carrier_hz, sectors, *angles)
            return np.moveaxis(by_sector, 0, -1).reshape(users, -1)

        downlink, uplink = gains(downlink_hz), gains(self.uplink_hz)
        serving = downlink.argmax(axis=1)
        others = np.arange(downlink.shape[1]) != serving[:, None]
        site, sector = np.divmod(serving, len(SECTOR_BEARINGS))
        panels = sectors[sector, None].astype(np.float32)
        return Drop(
            (ue_places, site_places[user, site, None], ue_orientations, panels, velocities, indoor),
            los[user, site, None],
            tr38901.LSP(*(tf.constant(getattr(lsp, name).numpy()[user, site, None]) for name in _LSP_NAMES)),
            Coupling(
                *(part for link in (downlink, uplink) for part in (link[user, serving], link.sum(1, where=others)))
            ),
        )

    def _topology(self, users: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The arguments of Sionna's `set_topology`, with one user and all sites in each batch entry."""
        channel, downtilt = self.channel, self.arrays.gnb.downtilt
        ue_places, gnb_place, ue_orientations, gnb_orientation, velocities, indoor = (
            part.numpy() for part in sector_topology(channel, users)
        )
        nearest_m, spacing_m = map(float, set_3gpp_scenario_parameters(channel.model, isd=channel.site_distance_m)[:2])
        ue_places[:, 0, :2] = _in_hexagon(users, spacing_m, nearest_m, rng)
        if channel.model != "rma":
            # Buildings have four to eight floors, 3 m apart (TR 36.873 table 6-1).
            ue_places[:, 0, 2] += 3 * rng.integers(rng.integers(4, 9, users)) * indoor[:, 0]
        site_places = gnb_place + np.float32(spacing_m) * _sites(self.sites.rings)
        site_orientations = np.zeros_like(site_places)
        site_orientations[..., 1] = gnb_orientation[..., 1] if downtilt is None else downtilt
        return ue_places, site_places, ue_orientations, site_orientations, velocities, indoor


@functools.cache
def _sites(rings: int) -> np.ndarray:
    """The sites' places on the ground, one unit apart, [site, 3]. The first is at the origin."""
    return HexGrid(rings, isd=1.0, precision="single").cell_loc.numpy()


def _in_hexagon(users: int, spacing_m: float, nearest_m: float, rng: np.random.Generator) -> np.ndarray:
    """Places that are uniform over the middle site's hexagon, outside `nearest_m`, [user, 2]."""
    places, neighbours = np.empty((0, 2)), _sites(1)[1:, :2]
    while len(places) < users:
        some = rng.uniform(-spacing_m, spacing_m, (4 * users, 2)) / np.sqrt(3)
        inside = (some @ neighbours.T).max(axis=1) <= spacing_m / 2
        places = np.concatenate([places, some[inside & (np.hypot(*some.T) >= nearest_m)]])
    return places[:users]
