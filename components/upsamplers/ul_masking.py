"""The anti-aliasing paper's rule-based upsampler."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Array, cast, namespace, power, scaled
from ..core.geometry import Panel
from ..core.grid import PilotGrid, scatter
from ..core.transforms import from_beam_delay, to_beam_delay, to_beams
from .base import Observation, Upsampler
from .delay_grid import DelayGrid
from .uplink_timing import aligned_uplink


class ULMasking(Upsampler):
    """Keeps the aliased copies that the uplink also shows (Lin et al., section III-C).

    A beam-delay bin passes when its uplink magnitude reaches `threshold` times the RMS over all bins.
    """

    needs_uplink = True
    needs_noise_var = False
    takes_tensors = True
    fewest_pilots = 4

    def __init__(self, panel: Panel, grid: PilotGrid, threshold: float = 1.5) -> None:
        super().__init__(panel, grid)
        self.threshold = threshold

    def passband(self, observation: Observation) -> Array:
        """The filter, 0 or 1: [batch, beam, tap]."""
        xp, grid = namespace(observation.pilots), self.grid
        delays = DelayGrid(grid, oversampling=1)
        uplink = to_beams(aligned_uplink(observation, self.panel, grid), self.panel)
        seen = xp.mean(power(delays.of_uplink(uplink)), axis=1)
        # Taps past the SRS's unaliased span count as empty.
        seen = scatter(seen, np.rint(delays.turns * grid.subcarriers).astype(int), grid.subcarriers)
        return cast(seen >= self.threshold**2 * xp.mean(seen, axis=(1, 2), keepdims=True), "float32")

    def upsample(self, observation: Observation) -> Array:
        # The aliased copies are exact only on a uniform comb, so virtual pilots are left out.
        comb = replace(self.grid, downlink=np.array(self.grid.downlink)[self.grid.comb].tolist())
        pilots = namespace(observation.pilots).take(observation.pilots, self.grid.comb, axis=-1)
        repeated = to_beam_delay(comb.adjoint(pilots * (comb.subcarriers / comb.pilots)), self.panel)
        return from_beam_delay(scaled(repeated, self.passband(observation)[:, None]), self.panel)
