"""A Wiener filter whose prior is learned."""

from collections.abc import Iterator

import numpy as np

from ..core.arrays import Array, delay_phasors, namespace, power, scaled
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from ..core.learned import Example, Learned
from .base import Observation, Upsampler, normalize
from .lmmse import LMMSEFilter
from .wiener.alias_limit import limit_aliases
from .wiener.beam_filter import BeamProblem, BeamWiener, evidence
from .wiener.network_inputs import FIRST_MAPS, LATER_MAPS, FirstStageInputs, first_maps, later_maps
from .wiener.prior_network import PriorNetwork
from .wiener.smooth_channels import lmmse_where_smooth
from .wiener.user_beams import beam_shape

# The loss is taken on every fifth subcarrier, which meets all positions between the pilots equally often.
_LOSS_STEP = 5
# The error that single precision leaves even on a flat channel, as a share of its power.
_ERROR_FLOOR = 1e-5


class WienerNet(Learned, Upsampler):
    """Alternates a small network, which corrects the prior variance of each beam and delay, with the Wiener filter.

    The first stage reads the power of both links and the paths found in the uplink; each later one reads what the last
    filter found. The network sees only log-powers along the delay axis, so it serves any panel, band and pilot grid.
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
        self._wiener = BeamWiener(panel, grid, beam_oversampling, late_delays=56)
        self._lmmse = LMMSEFilter(panel, grid)
        self.adopt(PriorNetwork([FIRST_MAPS] + [LATER_MAPS] * (stages - 1), width, shared_width))

    def upsample(self, observation: Observation) -> Array:
        problem, start = first_maps(self._wiener, self._wiener.prepare(observation), observation.pilots)
        *_, (prior, noise, _gains) = self._stages(problem, start, solve_last=False)
        prior = limit_aliases(prior, namespace(prior).exp(start.log_prior), problem.turns, self.grid)
        band = self._wiener.estimate(problem, prior, noise, observation.ssb)
        return lmmse_where_smooth(band, observation, self._lmmse, _ERROR_FLOOR)

    def _stages(
        self, problem: BeamProblem, start: FirstStageInputs, solve_last: bool
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Each stage's prior [batch, beam, delay], noise [batch, beam, 1] and gains [batch, rx, beam, delay]."""
        xp, wiener = namespace(problem.noise), self._wiener
        maps, shared, memory, log_prior = start.maps, start.shared, None, start.log_prior
        shape = (-1, *beam_shape(self.panel, self.beam_oversampling), log_prior.shape[-1])
        amplitude = xp.sqrt(xp.mean(power(start.pilots), axis=(1, 3))[..., None] + 1e-12)
        for number, stage in enumerate(self.network.stages, 1):
            maps = xp.reshape(xp.moveaxis(maps, 1, 0), (maps.shape[1], *shape))
            change, memory = stage.apply(maps, xp.moveaxis(shared, 1, 0)[:, :, None], memory)
            change = xp.reshape(change, (2, -1, *log_prior.shape[1:]))
            log_prior = xp.clip(log_prior + 2 * change[0], -28, 8)
            prior = xp.exp(log_prior)
            # The network adds what the stated noise leaves out: a codec's error, and paths at dropped delays.
            missed = amplitude * xp.exp(xp.clip(4 * xp.mean(change[1], axis=-1, keepdims=True) - 8, -25, 2))
            noise = problem.noise + missed
            if number == self.stages and not solve_last:
                yield prior, noise, None
                return
            covariance = wiener.covariance(problem, prior, noise, wiener.tones[self.grid.comb], start.steering)
            found = evidence(covariance, start.pilots, prior, noise)
            yield prior, noise, scaled(found, prior[:, None])
            if number < self.stages:
                maps, shared = later_maps(start, prior, found, covariance.precision())

    def training_inputs(self, example: Example, rng: np.random.Generator) -> dict[str, np.ndarray]:
        observation, scale = normalize(example.source, *_spoiled(example, rng))
        problem, start = first_maps(self._wiener, self._wiener.prepare(observation), observation.pilots)
        tones = rng.integers(_LOSS_STEP) + _LOSS_STEP * np.arange(self.grid.subcarriers // _LOSS_STEP)
        return start._asdict() | {
            "noise": problem.noise,
            "beams": problem.beams,
            "turns": problem.turns,
            "synthesis": delay_phasors(problem.turns, tones),
            "target": example.target[..., tones] * (1 / scale),
            # The loss is in decibels. This floor under the error keeps easy users from outweighing hard ones.
            "error_floor": (np.where(rng.random(len(scale)) < 0.15, 2e-5, 2e-3) + 0.3 * example.noise_var).astype(
                np.float32
            ),
        }

    def training_loss(self, inputs: dict[str, Array], training: bool) -> Array:
        xp, target = namespace(inputs["noise"]), inputs["target"]
        problem = BeamProblem(None, inputs["noise"], inputs["beams"], inputs["turns"], None)
        losses = []
        for _, _, gains in self._stages(
            problem, FirstStageInputs(*(inputs[name] for name in FirstStageInputs._fields)), solve_last=True
        ):
            estimate = xp.matmul(self._wiener.port_gains(problem, gains), inputs["synthesis"][:, None])
            error = xp.mean(power(estimate - target), axis=(1, 2, 3)) / xp.mean(power(target), axis=(1, 2, 3))
            losses.append(10 / np.log(10).item() * xp.log(error + inputs["error_floor"]))
        return losses[-1] + 0.25 * sum(losses[:-1]) if training else losses[-1]


def _spoiled(example: Example, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The uplink and both noise variances, spoiled at random so that the network learns when to distrust them.

    The uplink may come from one antenna only, be another user's, or be mere noise. A variance may be understated.
    """
    assert example.uplink is not None
    uplink = example.uplink[:, :1] if rng.random() < 0.4 else example.uplink
    fault = rng.random((len(uplink), 1, 1, 1))
    noise = rng.standard_normal((*uplink.shape[1:], 2), np.float32).view(np.complex64)[..., 0]
    uplink = np.where(fault < 0.08, np.roll(uplink, 1, axis=0), np.where(fault < 0.1, noise, uplink))
    stated = np.where(rng.random((2, len(uplink))) < 0.1, rng.uniform(-0.5, 1, (2, len(uplink))).clip(0), 1)
    return uplink, stated[0] * example.noise_var, stated[1] * example.uplink_noise_var
