"""UMa, UMi and RMa rays from Sionna, with its defects put right. Importing this module loads TensorFlow."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core.runtime import load_keras
from .cdl import RAY_OFFSETS
from .rays import Rays, headings_and_keys
from .settings import RaySettings

load_keras()

import tensorflow as tf  # noqa: E402
from sionna.phy import config  # noqa: E402
from sionna.phy.channel import gen_single_sector_topology, tr38901  # noqa: E402

# TR 38.901 table 7.5-5: the sub-cluster of each ray, and the sub-clusters' delays in units of c_DS.
_SUBCLUSTER_OF_RAY = np.array([0] * 8 + [1] * 4 + [2] * 4 + [1] * 2 + [0] * 2)
_SUBCLUSTER_DELAYS = np.array([0, 1.28, 2.56])


class _Corrected(tr38901.SystemLevelScenario):
    """Sionna 1.2.2 mirrors the LOS ray's arrival zenith, and returns the 2D distance as the 3D one."""

    _zod_offset: Any

    def __init__(self, carrier_hz: float, **options: str) -> None:
        # Rays do not depend on the arrays.
        element = tr38901.Antenna("single", "V", "omni", carrier_hz, precision="single")
        options |= {"direction": "downlink", "precision": "single"}
        super().__init__(carrier_hz, ut_array=element, bs_array=element, **options)
        self._by_state: dict[str, np.ndarray] = {}

    @property
    def los_zoa(self) -> Any:
        return 180 - self.los_zod

    @property
    def distance_3d(self) -> Any:
        return tf.norm(self.ut_loc[:, None] - self.bs_loc[:, :, None], axis=-1)

    def set_outdoor_los(self, los: Any) -> None:
        """Gives each link the LOS state of its outdoor part, [batch, site, 1], after `set_topology`.

        It decides an indoor user's path loss and zenith statistics too, where Sionna 1.2.2 takes those of NLOS.
        """
        indoor = self.indoor
        self._los, self._in_state = los, tf.zeros_like(indoor)
        self._compute_pathloss_basic()
        self._compute_lsp_log_mean_std()
        mean, deviation, offset = self.lsp_log_mean, self.lsp_log_std, self._zod_offset
        self._los, self._in_state = los & ~indoor[:, None], indoor
        self._compute_lsp_log_mean_std()
        # RMa has zenith statistics of its own for indoors. The last parameter is the zenith spread of departure.
        if not isinstance(self, tr38901.RMaScenario):
            self._lsp_log_mean = tf.concat([self.lsp_log_mean[..., :-1], mean[..., -1:]], -1)
            self._lsp_log_std = tf.concat([self.lsp_log_std[..., :-1], deviation[..., -1:]], -1)
            self._zod_offset = offset

    def los_probability_from(self, indoor_distance_m: np.ndarray) -> np.ndarray:
        """The chance of LOS for users this far behind their walls: [batch, site, 1], both."""
        self._distance_2d_out = self.distance_2d - indoor_distance_m.astype(np.float32)
        return self.los_probability.numpy()

    def get_param(self, parameter_name: str) -> Any:
        return self.by_state(parameter_name, lambda probe: tr38901.SystemLevelScenario.get_param(probe, parameter_name))

    def by_state(self, name: str, compute: Callable[[Any], Any]) -> Any:
        """`compute(self)`, [batch, site, user, ...], for a value that is the same for all links in one state.

        Sionna's methods are slow, so they are asked once for NLOS, LOS and indoors.
        """
        if name not in self._by_state:
            probe = copy.copy(self)
            probe._ut_loc, probe._bs_loc = tf.zeros((1, 3, 3)), tf.zeros((1, 1, 3))
            probe._los, probe._in_state = tf.constant([[[False, True, False]]]), tf.constant([[False, False, True]])
            self._by_state[name] = compute(probe).numpy()[0, 0]
        return tf.constant(self._by_state[name][self.los.numpy() + 2 * self.indoor.numpy()[:, None]])

    # Sionna slices these sizes out of a tensor, dozens of times in a draw.
    batch_size = property(lambda self: self._ut_loc.shape[0])
    num_ut = property(lambda self: self._ut_loc.shape[1])
    num_bs = property(lambda self: self._bs_loc.shape[1])


class _UMa(_Corrected, tr38901.UMaScenario):
    pass


class _UMi(_Corrected, tr38901.UMiScenario):
    pass


class _RMa(_Corrected, tr38901.RMaScenario):
    @property
    def zod_offset(self) -> Any:
        """Sionna 1.2.2 gives RMa's offset in radians, and adds it to degrees."""
        return super().zod_offset * (180 / np.pi)


class _LspGenerator(tr38901.LSPGenerator):
    """Sionna's large-scale parameters, with less set-up for one user per batch entry."""

    def topology_updated_callback(self) -> None:
        def cross_correlation_root(scenario: Any) -> Any:
            generator = tr38901.LSPGenerator(scenario)
            generator._compute_cross_lsp_correlation_matrix()
            return generator._cross_lsp_correlation_matrix_sqrt

        scenario = self._scenario
        self._cross_lsp_correlation_matrix_sqrt = scenario.by_state("cross-correlation", cross_correlation_root)
        # A user has no neighbour in its batch entry, for any of the seven parameters.
        self._spatial_lsp_correlation_matrix_sqrt = tf.ones((scenario.batch_size, scenario.num_bs, 7, 1, 1))


class _RaysGenerator(tr38901.RaysGenerator):
    """Sionna's rays, for one user per batch entry."""

    def __init__(self, scenario: Any) -> None:
        super().__init__(scenario)
        # Sionna 1.2.2 has -0.1481 for -1.1481.
        self._ray_offsets = tf.constant(RAY_OFFSETS, tf.float32)

    def _shuffle_angles(self, angles: Any) -> Any:
        """Sionna's shuffle, from the same random numbers. NumPy sorts them several times faster."""
        rays = angles.shape[-1]
        order = config.tf_rng.normal(angles.shape).numpy().reshape(-1, rays).argsort(kind="stable")
        order += rays * np.arange(len(order))[:, None]
        return tf.constant(angles.numpy().take(order).reshape(angles.shape))


@functools.cache
def generators(model: str, carrier_hz: float, line_of_sight: bool | None) -> tuple[Any, Any, Any]:
    """One set for each `line_of_sight`, because a Sionna scenario keeps a forced LOS state for good."""
    scenario = _RMa(carrier_hz) if model == "rma" else (_UMa if model == "uma" else _UMi)(carrier_hz, o2i_model="low")
    return scenario, _LspGenerator(scenario), _RaysGenerator(scenario)


@contextmanager
def seeded_sionna(seed: int) -> Iterator[None]:
    """Seeds Sionna's global generator, and afterwards leaves it as it was found."""
    state = config.tf_rng.state.numpy()
    config.tf_rng.reset_from_seed(seed)
    try:
        yield
    finally:
        config.tf_rng.reset(state)


def sector_topology(channel: RaySettings, users: int) -> tuple[Any, ...]:
    """The arguments of Sionna's `set_topology` for users that fill one sector."""
    site = {"isd": channel.site_distance_m, "bs_height": channel.gnb_height_m}
    # One UE per batch entry: UEs within an entry would share their cluster signs and ray coupling.
    return gen_single_sector_topology(
        users, 1, channel.model, indoor_probability=channel.indoor_fraction, precision="single", **site
    )


def draw_sionna(channel: RaySettings, carrier_hz: float, users: int, seed: int) -> tuple[Any, Any, Any]:
    """Sionna's scenario, large-scale parameters and rays."""
    scenario, draw_lsp, draw_rays = generators(channel.model, carrier_hz, channel.line_of_sight)
    with seeded_sionna(seed):
        scenario.set_topology(*sector_topology(channel, users), los=channel.line_of_sight)
        draw_lsp.topology_updated_callback()
        draw_rays.topology_updated_callback()
        lsp = draw_lsp()
        return scenario, lsp, draw_rays(lsp)


def draw_system_level(channel: RaySettings, carrier_hz: float, users: int, rng: np.random.Generator) -> Rays:
    return as_rays(*draw_sionna(channel, carrier_hz, users, int(rng.integers(2**63))), rng)


def as_rays(scenario: Any, lsp: Any, drawn: Any, rng: np.random.Generator, site: np.ndarray | int = 0) -> Rays:
    """The links to each user's `site`. Splits the two strongest clusters in three, and gives the LOS its own path."""

    def per_user(tensor: Any) -> np.ndarray:
        return tensor.numpy()[np.arange(len(tensor)), site, 0]

    powers, los = per_user(drawn.powers), per_user(scenario.los)
    users, user = len(los), np.arange(len(los))[:, None]
    k_factor = np.where(los, per_user(lsp.k_factor), 0)
    by_power = [0, 0, 0, 1, 1, 1, *range(2, powers.shape[1])]
    # The line of sight takes the last path. In RMa, LOS users fill every cluster, so they need one path more.
    paths = max(len(by_power), int(scenario.num_clusters_los) + 5)
    clusters = np.argsort(-powers, axis=1, kind="stable")[:, (by_power + by_power[-1:])[:paths]]

    members = np.ones((paths, len(RAY_OFFSETS)), np.float32)
    members[len(by_power) :] = 0
    members[:6] = np.tile(np.arange(3)[:, None] == _SUBCLUSTER_OF_RAY, (2, 1))
    ray_powers = (powers[user, clusters] / (len(RAY_OFFSETS) * (1 + k_factor[:, None])))[..., None] * members
    delays_s = per_user(drawn.delays)[user, clusters].astype(float)
    delays_s[:, :6] += 1e-9 * per_user(scenario.get_param("cDS"))[:, None] * np.tile(_SUBCLUSTER_DELAYS, 2)
    # Sionna parks unused clusters at about one second.
    delays_s[~ray_powers.any(axis=-1)] = 0
    angles = {name: per_user(getattr(drawn, name))[user, clusters] for name in ("aod", "zod", "aoa", "zoa")}

    direct = np.zeros((users, paths), bool)
    direct[los, -1] = True
    ray_powers[los, -1, 0] = (k_factor / (1 + k_factor))[los]
    for name, values in angles.items():
        values[los, -1] = np.radians(per_user(getattr(scenario, f"los_{name}")))[los, None]
    return Rays(
        powers=ray_powers,
        **angles,
        xpr=per_user(drawn.xpr)[user, clusters],
        delays_s=delays_s,
        clusters=clusters,
        direct=direct,
        gnb_orientation=scenario.bs_orientations.numpy()[:, 0],
        ue_orientation=scenario.ut_orientations.numpy()[:, 0],
        distance_m=per_user(scenario.distance_3d).astype(float),
        indoor=scenario.indoor.numpy()[:, 0],
        **headings_and_keys(rng, users),
    )
