"""A Wiener filter with a prior from the uplink: the soft form of UL Masking, with no training."""

from ..core.arrays import Array
from ..core.geometry import Panel
from ..core.grid import PilotGrid
from .base import Observation, Upsampler
from .lmmse import LMMSEFilter
from .wiener.beam_filter import BeamWiener, uplink_prior
from .wiener.delay_spread import DelaySpreadFit
from .wiener.smooth_channels import lmmse_where_smooth, roughness

# The error that the uplink's noise and side lobes leave even on a flat channel, as a share of its power.
_ERROR_FLOOR = 6e-5


class ULWiener(Upsampler):
    """A Wiener filter whose prior variance, in each beam and at each delay, is the uplink's power there."""

    needs_uplink = True
    takes_tensors = True
    takes_looks = True

    def __init__(self, panel: Panel, grid: PilotGrid, srs_occasions: int = 1) -> None:
        super().__init__(panel, grid)
        self.srs_occasions = int(srs_occasions)
        self._wiener = BeamWiener(panel, grid, beam_oversampling=2, late_delays=112)
        self._spread, self._lmmse = DelaySpreadFit(grid), LMMSEFilter(panel, grid)

    def upsample(self, observation: Observation) -> Array:
        problem = self._wiener.prepare(observation)
        prior = uplink_prior(problem, self._wiener.uplink_power(problem, problem.uplink), problem.uplink_floor)
        prior = self._spread.corrected(prior, problem, roughness(observation, self.grid))
        band = self._wiener.estimate(problem, prior, problem.noise, observation.ssb)
        return lmmse_where_smooth(band, observation, self._lmmse, _ERROR_FLOOR)
