"""A Wiener filter whose prior is learned."""

from collections.abc import Iterator

import numpy as np

from ..core.arrays import Array, cast, delay_phasors, namespace, power, scaled
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.grid import PREFIX_FRACTION, PilotGrid
from ..core.learned import Example, Learned
from .base import Observation, Upsampler, normalize
from .lmmse import LMMSEFilter
from .sbl import SBL
from .wiener.beam_filter import BeamProblem, BeamWiener, evidence, wiener_gains
from .wiener.earlier_weights import widened
from .wiener.joined_beams import Signatures, joint_gains
from .wiener.network_inputs import FIRST_MAPS, LATER_MAPS, FirstStageInputs, first_maps, later_maps
from .wiener.path_search import PATHS
from .wiener.pilot_covariance import CombCovariance, DenseCovariance
from .wiener.prior_network import PriorNetwork
from .wiener.smooth_channels import lmmse_where_smooth, trust
from .wiener.user_beams import beam_shape

# The loss is taken on every fifth subcarrier, which meets all positions between the pilots equally often.
_LOSS_STEP = 5
# The error that single precision leaves even on a flat channel, as a share of its power.
_ERROR_FLOOR = 1e-5
# How many grid points outside the unaliased window the filter models.
_LATE_DELAYS = 56
# sbl overstates an error that is far below this. It understates a larger one, since it fits its prior to the pilots.
_SBL_RELIABLE = 1e-4
# A stage's outputs: changes to the prior and the noise, the shares of the two fallbacks, and the joint share.
_OUTPUTS = 5
_MOST_JOINT_SHARE = 0.98
# Training scores this many UE antennas. Any others serve as looks of the uplink alone.
_TRAINED_ANTENNAS = 2


class WienerNet(Learned, Upsampler):
    """Alternates a small network, which corrects the prior variance of each beam and delay, with the Wiener filter.

    The first stage reads the power of both links and the paths found in the uplink; each later one reads what the last
    filter found. On a sparse comb the last filter joins the beams. The network sees only log-powers along the delay
    axis, so it serves any panel, band and pilot grid.
    """

    needs_uplink = True
    takes_tensors = True
    takes_looks = True
    compiles = True

    def __init__(
        self,
        panel: Panel,
        grid: PilotGrid,
        stages: int = 3,
        width: int = 12,
        shared_width: int = 32,
        beam_oversampling: int = 1,
        srs_occasions: int = 1,
    ) -> None:
        super().__init__(panel, grid)
        self.srs_occasions = self.whole_number("srs_occasions", srs_occasions)
        if min(stages, width, shared_width, beam_oversampling) < 1:
            raise CsiloopError("wiener-net's stages, widths and oversampling are at least 1")
        self.stages, self.width, self.shared_width = stages, width, shared_width
        self.beam_oversampling = beam_oversampling
        self.supports_jit = False  # TensorFlow's XLA cannot invert the path search's complex matrices
        self._wiener = BeamWiener(panel, grid, beam_oversampling, _LATE_DELAYS)
        self._lmmse = LMMSEFilter(panel, grid)
        # Virtual pilots undo the aliasing by themselves, and sbl fits clean ones far more exactly.
        self._sbl = None if grid.is_uniform else SBL(panel, grid)
        # On a comb that leaves the whole cyclic prefix unaliased few paths collide, and each beam is solved alone.
        self._joined = grid.is_uniform and grid.pilot_step * PREFIX_FRACTION > 1 and beam_oversampling == 1
        sizes = [(*(LATER_MAPS if number else FIRST_MAPS), _OUTPUTS) for number in range(stages)]
        self.adopt(PriorNetwork(sizes, width, shared_width))

    def current_weights(self, stored: list[np.ndarray]) -> list[np.ndarray]:
        return widened(stored, self.network)

    def upsample(self, observation: Observation) -> Array:
        problem, start = first_maps(self._wiener, self._wiener.prepare(observation), observation.pilots, self._joined)
        *_, (prior, noise, known) = self._stages(problem, start, solve_last=False)
        band = self._wiener.estimate(problem, prior, noise, observation.ssb, known)
        band = lmmse_where_smooth(band, observation, self._lmmse, _ERROR_FLOOR)
        if self._sbl is None:
            return band
        # If the two estimates lie further apart than sbl can be wrong, the difference is this one's error.
        other, error = self._sbl.with_error(observation)
        # An error that sbl states below the floor is mostly the rounding in its own sum.
        error = error * (0.25 + error / _SBL_RELIABLE) * (error / (error + _ERROR_FLOOR)) ** 2
        return other + scaled(band - other, trust(band, other, error[:, None, None, None]))

    def _stages(
        self, problem: BeamProblem, start: FirstStageInputs, solve_last: bool
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Each stage's prior [batch, beam, delay], noise [batch, beam, 1] and gains [batch, rx, beam, delay].

        Without `solve_last` the last gains are only the part that joins the beams, or None.
        """
        xp, wiener = namespace(problem.noise), self._wiener
        maps, shared, memory, log_prior = start.maps, start.shared, None, start.log_prior
        shape = (-1, *beam_shape(self.panel, self.beam_oversampling), log_prior.shape[-1])
        amplitude = xp.sqrt(xp.mean(power(start.pilots), axis=(1, 3))[..., None] + 1e-12)

        def covariance_of(prior: Array, noise: Array) -> CombCovariance | DenseCovariance:
            return wiener.covariance(problem, prior, noise, wiener.tones[self.grid.comb], start.steering)

        for number, stage in enumerate(self.network.stages, 1):
            maps = xp.reshape(xp.moveaxis(maps, 1, 0), (maps.shape[1], *shape))
            change, memory = stage.apply(maps, xp.moveaxis(shared, 1, 0)[:, :, None], memory)
            change = xp.reshape(change, (_OUTPUTS, -1, *log_prior.shape[1:]))
            # Where the uplink shows nothing, a factor cannot raise the prior, so the pilots' own spectrum is added.
            added = _share(change[2], -4) * start.fallbacks[:, 0] + _share(change[3], -6) * start.fallbacks[:, 1]
            prior = xp.exp(xp.clip(log_prior + 2 * change[0], -28, 8)) + added
            # The network adds what the stated noise leaves out: a codec's error, and paths at dropped delays.
            missed = amplitude * xp.exp(xp.clip(4 * xp.mean(change[1], axis=-1, keepdims=True) - 8, -25, 2))
            noise = problem.noise + missed
            if number < self.stages:
                covariance = covariance_of(prior, noise)
                found = evidence(covariance, start.pilots, prior, noise)
                yield prior, noise, scaled(found, prior[:, None])
                maps, shared = later_maps(start, prior, found, covariance.precision())
                log_prior = xp.log(prior)

        known = None
        if start.signatures is not None:
            is_path = cast(start.signatures.paths < PATHS, "float32")[:, None]
            joint_prior = prior * _share(change[4], 0) * (_MOST_JOINT_SHARE * is_path)
            prior = prior - joint_prior
            covariance = covariance_of(prior, noise)
            known = joint_gains(covariance, start.pilots, prior, noise, joint_prior, start.signatures)
        if solve_last:
            covariance = covariance_of(prior, noise) if known is None else covariance
            known = wiener_gains(covariance, start.pilots, prior, noise, known)
        yield prior, noise, known

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        uplink, noise_var, uplink_noise_var, useless = _spoiled(example, rng)
        observation, scale = normalize(example.source[:, :_TRAINED_ANTENNAS], uplink, noise_var, uplink_noise_var)
        problem, start = first_maps(self._wiener, self._wiener.prepare(observation), observation.pilots, self._joined)
        tones = rng.integers(_LOSS_STEP) + _LOSS_STEP * np.arange(self.grid.subcarriers // _LOSS_STEP)
        # The loss is in decibels. A floor near the mean error keeps easy users from outweighing hard ones.
        floor = 3e-3 * max(self.grid.pilot_step / 12, 1) ** 1.6 + 0.02 * useless
        floor = np.where(rng.random(len(scale)) < 0.15, 0.01, 1) * floor + 0.3 * example.noise_var
        inputs = start._asdict() | {
            "noise": problem.noise,
            "beams": problem.beams,
            "turns": problem.turns,
            "synthesis": delay_phasors(problem.turns, tones),
            "target": example.target[:, :_TRAINED_ANTENNAS, :, tones] * (1 / scale),
            "error_floor": floor.astype(np.float32),
        }
        signatures = inputs.pop("signatures")
        return inputs | (signatures._asdict() if signatures else {})

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        xp, target = namespace(inputs["noise"]), inputs["target"]
        problem = BeamProblem(None, inputs["noise"], inputs["beams"], inputs["turns"], None)
        signatures = Signatures(*(inputs[name] for name in Signatures._fields)) if self._joined else None
        start = FirstStageInputs(*(inputs.get(name, signatures) for name in FirstStageInputs._fields))
        losses = []
        for _, _, gains in self._stages(problem, start, solve_last=True):
            estimate = xp.matmul(self._wiener.port_gains(problem, gains), inputs["synthesis"][:, None])
            error = xp.mean(power(estimate - target), axis=(1, 2, 3)) / xp.mean(power(target), axis=(1, 2, 3))
            losses.append(10 / np.log(10).item() * xp.log(error + inputs["error_floor"]))
        return losses[-1] + 0.15 * sum(losses[:-1]) if training else losses[-1]


def _share(output: Array, start: float) -> Array:
    """A share from 0 to 1, whose log-odds are `start` while the network's `output` is zero."""
    xp = namespace(output)
    return 1 / (1 + xp.exp(xp.clip(-3 * output - start, -20, 60)))


def _spoiled(example: Example, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The uplink and both noise variances, spoiled at random so that the network learns when to distrust them.

    The uplink may have fewer looks or ever weaker ones, be partly or wholly another user's, or be mere noise.
    A variance may be understated. The last result says whose uplink is useless, [batch].
    """
    assert example.uplink is not None
    uplink = example.uplink[:, : rng.integers(1, example.uplink.shape[1] + 1)] if rng.random() < 0.5 else example.uplink
    fault = rng.random(len(uplink))
    foreign = np.where(fault < 0.08, 1, np.where(fault < 0.12, rng.random(len(uplink)) ** 2, 0))
    foreign = foreign.astype(np.float32)[:, None, None, None]
    uplink = np.sqrt(1 - foreign) * uplink + np.sqrt(foreign) * np.roll(uplink, 1, axis=0)
    noise = rng.standard_normal((*uplink.shape[1:], 2), np.float32).view(np.complex64)[..., 0] * 0.5**0.5
    if uplink.shape[1] > 1 and rng.random() < 0.4:
        kept = (rng.random((len(uplink), 1)) ** np.arange(uplink.shape[1]))[..., None, None].astype(np.float32)
        uplink = np.sqrt(kept) * uplink + np.sqrt((1 - kept) * example.uplink_noise_var[:, None, None, None]) * noise
    uplink[fault < 0.02] = noise
    stated = np.where(rng.random((2, len(uplink))) < 0.1, rng.uniform(-0.5, 1, (2, len(uplink))).clip(0), 1)
    return uplink, stated[0] * example.noise_var, stated[1] * example.uplink_noise_var, fault < 0.08
