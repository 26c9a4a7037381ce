"""A Wiener filter with a prior from the uplink: the soft form of UL Masking, with no training."""

from ..core.arrays import Array
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from .base import Observation, Upsampler
from .wiener.beam_filter import BeamWiener, uplink_prior


class ULWiener(Upsampler):
    """A Wiener filter whose prior variance, in each beam and at each delay, is the uplink's power there."""

    needs_uplink = True
    takes_tensors = True

    def __init__(self, panel: Panel, grid: PilotGrid) -> None:
        super().__init__(panel, grid)
        self._wiener = BeamWiener(panel, grid, beam_oversampling=2, late_delays=112)

    def upsample(self, observation: Observation) -> Array:
        problem = self._wiener.prepare(observation)
        prior = uplink_prior(problem, self._wiener.uplink_power(problem, problem.uplink), problem.uplink_floor)
        return self._wiener.estimate(problem, prior, problem.noise, observation.ssb)
