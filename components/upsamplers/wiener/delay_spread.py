"""Correcting a prior's delay spread with the downlink's own pilots.

The uplink's spectrum is wider than the channel: a path spreads over a tap and its side lobes, and noise remains at
every delay. On a narrow band or a short delay spread that excess is most of what the filter would fit, and its
estimate swings between the pilots and past them. The pilots show how much power there really is away from zero delay.
"""

import numpy as np

from ...core.arrays import Array, cast, constant, like, namespace, power
from ...core.grid import PilotGrid
from ..lmmse import profile_correlations, unaliased_window
from .beam_filter import BeamProblem

_ITERATIONS = 8
# Added to the noise, so that the fit ignores modes that are too weak for the filter's single precision.
_NOISE_FLOOR = 1e-6
# A channel with n pilots counts as smooth up to a roughness of _SMOOTH + _SMOOTH_NARROW / n².
_SMOOTH, _SMOOTH_NARROW = 5e-4, 0.1


class DelaySpreadFit:
    """Scales a prior in a few ranges of delay, so that it best predicts the power in the pilots' modes.

    The ranges double in width from zero delay on. All delays outside the unaliased window form one range, so that
    the aliases of a strong first path are judged together with the delays that it does not hide.
    """

    def __init__(self, grid: PilotGrid) -> None:
        tones = np.array(grid.downlink)[grid.comb]
        # The modes of a short profile, unlike a DFT's, let no power of the first path leak into the weakest ones.
        correlation = profile_correlations(grid, np.arange(-grid.subcarriers, grid.subcarriers))[1]
        self.analysis = np.zeros((grid.pilots, len(tones)), np.complex64)
        self.analysis[grid.comb] = np.linalg.eigh(correlation[grid.subcarriers + tones[:, None] - tones])[1].conj()
        late = unaliased_window(grid)[1]
        edges = (0.25 + np.r_[-1, -0.5, 0, 2.0 ** np.arange(-1, 9)]) / grid.subcarriers
        self.edges = np.r_[edges[edges < late], late].astype(np.float32)[:, None]
        # Only the range around zero delay may gain power. Any other could take it from its own aliases.
        self.most = np.where(np.arange(len(self.edges)) == 1, 1e3, 1).astype(np.float32)

    def corrected(self, prior: Array, problem: BeamProblem, roughness: Array) -> Array:
        """The `prior` [batch, beam, delay], with each beam's power kept. `roughness` is each user's, [batch]."""
        xp, turns = namespace(prior), problem.turns[:, None]
        analysis, edges, most = (like(x, prior) for x in (self.analysis, self.edges, self.most))
        inside = cast((turns >= edges[:-1]) & (turns < edges[1:]), "float32")
        ranges = xp.concatenate([inside, 1 - xp.sum(inside, axis=1, keepdims=True)], axis=1)  # [batch, range, delay]
        profile = xp.mean(constant(prior), axis=1, keepdims=True)
        predicted = xp.matmul(ranges * profile, power(xp.matmul(problem.steering, analysis)))  # [batch, range, mode]
        measured = xp.mean(power(xp.matmul(constant(problem.pilots), analysis)), axis=(1, 2))[:, None]
        factors, back = xp.ones_like(ranges[:, None, :, 0]), xp.swapaxes(predicted, 1, 2)
        # The fixed point of this update is the maximum of the likelihood.
        for _ in range(_ITERATIONS):
            expected = xp.matmul(factors, predicted) + constant(problem.noise) + _NOISE_FLOOR
            ratio = (xp.matmul(measured / expected**2, back) + 1e-9) / (xp.matmul(1 / expected, back) + 1e-9)
            factors = xp.minimum(factors * ratio, most)
        # On a rough channel the fit mistakes late paths for their aliases. So the rougher it is, the further a factor
        # has to be from 1 to count, and the less it may lower the prior. Few pilots need the correction for longer.
        doubt = roughness[:, None, None] / (_SMOOTH + _SMOOTH_NARROW / self.analysis.shape[1] ** 2)
        lowered = xp.minimum(factors * (2 + doubt) + (doubt / 20) ** 2, 1)
        scaled = prior * xp.matmul(xp.maximum(factors / (2 + doubt), lowered), ranges)
        return scaled * (xp.sum(prior, axis=-1, keepdims=True) / (xp.sum(scaled, axis=-1, keepdims=True) + 1e-30))
