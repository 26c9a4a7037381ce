"""Users of a hexagonal layout of three-sector sites. Importing this module loads TensorFlow.

Each user is dropped near the middle site and joins the sector that it hears best, at whichever site. All sectors are
alike, so that one is taken as the simulated cell. This gives the statistics of wrap-around, and wastes no user.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from csiloop.components.core.chunks import in_chunks

from .penetration import draw_penetration
from .rays import Rays
from .settings import RaySettings, SiteSettings
from .synthesis import Arrays, port_gains
from .system_level import as_rays, generators, sector_topology, seeded_sionna

# isort: split
import tensorflow as tf
from sionna.phy.channel import set_3gpp_scenario_parameters
from sionna.sys import HexGrid

# Each sector faces a neighbouring site, as in TR 38.901. Sionna's own topology turns them by 30°.
SECTOR_BEARINGS = np.radians([30, 150, 270])
# Antenna gains are formed for this many links at a time.
_CHUNK_LINKS = 128


class SiteLinks(NamedTuple):
    """Steps 1 to 4 of TR 38.901 7.5, between some users and every site.

    `scenario` is Sionna's, and holds these users until the next draw. `lsp` has its large-scale parameters.
    `path_gains` [link, user, site] are the downlink's and the uplink's, with shadowing and walls, without antennas.
    `sectors` [sector, 3] are the orientations of a site's panels.
    """

    scenario: Any
    lsp: Any
    path_gains: np.ndarray
    sectors: np.ndarray


@dataclass(frozen=True)
class Layout:
    channel: RaySettings
    sites: SiteSettings
    arrays: Arrays
    uplink_hz: float

    def draw_rays(self, users: int, rng: np.random.Generator) -> Rays:
        """Draws each user's rays to every site, and keeps those of the sector whose port it hears best."""
        links = self.draw_links(users, rng)
        draw_rays = generators(self.channel.model, self.arrays.downlink_hz, None)[2]
        with seeded_sionna(int(rng.integers(2**63))):
            draw_rays.topology_updated_callback()
            drawn = draw_rays(links.lsp)
        # A site's sectors share its path loss, shadowing and rays, and differ in where they face.
        gains = (links.path_gains[..., None] * self._antenna_gains(links, drawn)).reshape(2, users, -1)
        serving = gains[0].argmax(axis=1)
        is_serving = np.arange(gains.shape[2]) == serving[:, None]
        coupling = [link.sum(axis=1, where=chosen) for link in gains for chosen in (is_serving, ~is_serving)]
        site, sector = np.divmod(serving, len(links.sectors))
        rays = as_rays(links.scenario, links.lsp, drawn, rng, site)
        return rays._replace(gnb_orientation=links.sectors[sector], coupling=np.stack(coupling, axis=1))

    def draw_links(self, users: int, rng: np.random.Generator) -> SiteLinks:
        channel, downlink_hz = self.channel, self.arrays.downlink_hz
        scenario, draw_lsp, _ = generators(channel.model, downlink_hz, None)
        with seeded_sionna(int(rng.integers(2**63))):
            topology = [tf.constant(part) for part in self._topology(users, rng)]
            scenario.set_topology(*topology)
        indoor, sites = scenario.indoor.numpy()[:, 0], int(scenario.num_bs)
        walls = draw_penetration(indoor, sites, channel.model, downlink_hz, self.sites, rng)
        chance = scenario.los_probability_from(walls.indoor_distance_m[..., None])
        los = rng.random(chance.shape) < (chance if channel.line_of_sight is None else channel.line_of_sight)
        losses_db, seed = [], int(rng.integers(2**63))
        for carrier_hz in (downlink_hz, self.uplink_hz):
            at_carrier = generators(channel.model, carrier_hz, None)[0]
            # UMa's path loss draws a height of the surroundings, which both carriers share.
            with seeded_sionna(seed):
                at_carrier.set_topology(*topology)
                at_carrier.set_outdoor_los(tf.constant(los))
            losses_db.append(at_carrier.basic_pathloss.numpy()[..., 0] + walls.loss_db(carrier_hz))
        with seeded_sionna(int(rng.integers(2**63))):
            draw_lsp.topology_updated_callback()
            lsp = draw_lsp()
        sectors = scenario.bs_orientations.numpy()[0, 0] + np.outer(SECTOR_BEARINGS, [1, 0, 0])
        return SiteLinks(scenario, lsp, lsp.sf.numpy()[..., 0] * 10 ** (-np.array(losses_db) / 10), sectors)

    def _antenna_gains(self, links: SiteLinks, drawn: Any) -> np.ndarray:
        """A port's mean gain over each link's rays, as in the RSRP of TR 36.873 8.1: [link, user, site, sector].

        The gain towards the user alone would hide how scattering leaks between sectors, which costs about 2 dB of SINR.
        """
        scenario, carriers_hz = links.scenario, (self.arrays.downlink_hz, self.uplink_hz)
        k_factor = (links.lsp.k_factor.numpy() * scenario.los.numpy()).reshape(-1, 1)

        def with_los(scattered: np.ndarray, direct: np.ndarray) -> np.ndarray:
            """[user and site, ray], with the line of sight last."""
            return np.concatenate([scattered.reshape(len(k_factor), -1), direct.reshape(-1, 1)], axis=1)

        def mean_gain(powers: np.ndarray, zenith: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
            gains = port_gains(self.arrays, carriers_hz, links.sectors, zenith[None], azimuth[None])
            return np.moveaxis(np.vecdot(gains, powers), -1, 0)

        rays = drawn.aod.shape[-1]
        gains = in_chunks(
            mean_gain,
            _CHUNK_LINKS,
            with_los(np.repeat(drawn.powers.numpy() / rays, rays, axis=-1), k_factor) / (1 + k_factor),
            with_los(drawn.zod.numpy(), np.radians(scenario.los_zod.numpy())),
            with_los(drawn.aod.numpy(), np.radians(scenario.los_aod.numpy())),
        )
        return gains.swapaxes(0, 1).reshape(*links.path_gains.shape, -1)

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
