"""The optimal soft form of UL Masking, with no training."""

from ..core.arrays import Array, namespace, power
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from .base import Observation, Upsampler
from .beam_wiener import BeamProblem, BeamWiener

# A path fades independently on the two links, so the rest of the prior is the product of the marginals.
_OWN_SHARE = 0.8


class ULWiener(Upsampler):
    """A Wiener filter whose prior variance, in each beam and at each delay, is the uplink's power there."""

    needs_uplink = True

    def __init__(self, panel: Panel, grid: PilotGrid) -> None:
        super().__init__(panel, grid)
        self._wiener = BeamWiener(panel, grid, beam_oversampling=2, late_delays=112)

    def upsample(self, observation: Observation) -> Array:
        problem = self._wiener.prepare(observation)
        prior = uplink_prior(problem, self._wiener.uplink_power(problem, problem.uplink), problem.uplink_floor)
        return self._wiener.estimate(problem, prior, problem.noise, observation.ssb)


def uplink_prior(problem: BeamProblem, seen: Array, floor: Array) -> Array:
    """The power `seen` [batch, beam, delay] above its noise `floor`, scaled to the downlink's in each beam."""
    xp = namespace(seen)
    own = xp.maximum(seen - floor, 0) + 1e-12
    own = own / xp.mean(xp.sum(own, axis=-1, keepdims=True), axis=1, keepdims=True)
    profile = xp.maximum(xp.mean(seen, axis=1, keepdims=True) - floor, 0.02 * floor) + 1e-12
    beam = xp.maximum(xp.mean(power(problem.pilots), axis=(1, 3))[..., None] - problem.noise, 0.05 * problem.noise)
    prior = _OWN_SHARE * own + (1 - _OWN_SHARE) * beam * profile / xp.sum(profile, axis=-1, keepdims=True)
    return prior * (beam / (xp.sum(prior, axis=-1, keepdims=True) + 1e-12))
