"""The Wiener filter that `ul-wiener` and `wiener-net` share: one prior variance for each beam and delay.

On an NR grid the ports sit on different subcarriers, so a path at delay τ reaches the pilots through a unitary mix of
the ports, M(τ). The unknowns here are the gains *after* that mix. Each beam is then its own problem on a plain comb,
the uplink is put through the same mix to predict it, and the mix is undone at the end.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, adjoint, cast, delay_phasors, gather, like, namespace, power, scaled
from ...core.geometry import Panel
from ...core.grid import PilotGrid
from ..base import Observation
from ..delay_grid import DelayGrid
from ..lmmse import unaliased_window
from ..uplink_timing import aligned_uplink
from .pilot_covariance import CombCovariance, DenseCovariance
from .user_beams import user_beams

# Added to the noise, as a share of the covariance's trace, so that single precision can invert it.
_LOADING = 4e-6
# A path fades independently on the two links, so only this share of the prior is the uplink's power in the same beam
# and delay. The rest is the beam's power times the delay profile of all beams.
_OWN_SHARE = 0.8


class BeamProblem(NamedTuple):
    """One batch in the users' own beams, on the delays that can hold power."""

    pilots: Array  # [batch, rx, beam, pilot]
    noise: Array  # [batch, 1, 1]
    beams: Array  # [batch, beam, port]
    turns: Array  # [batch, delay]: the delays, ascending, in turns per subcarrier
    cells: Array  # [batch, delay]: the nearest point of the delay grid
    steering: Array = None  # [batch, delay, pilot]: what a path of unit gain gives on each pilot
    off_grid: Array = None  # [batch, delay]: 1 for a delay between grid points, if there are any
    uplink: Array = None  # [batch, rx, port, srs tone], aligned
    uplink_beams: Array = None  # [batch, beam, port]
    uplink_floor: Array = None  # [batch, 1, 1]: the noise at each of the uplink's delays


class BeamWiener:
    """The filter for a panel and a grid.

    It models every delay of the unaliased window, and the `late_delays` others at which the uplink is strongest.
    """

    def __init__(self, panel: Panel, grid: PilotGrid, beam_oversampling: int, late_delays: int) -> None:
        self.panel, self.grid, self.beam_oversampling = panel, grid, beam_oversampling
        self.delay_grid = DelayGrid(grid)
        early, late = unaliased_window(grid)
        self.unaliased = (self.delay_grid.turns >= early) & (self.delay_grid.turns < late)
        self.grid_delays = min(self.delay_grid.size, int(self.unaliased.sum()) + late_delays)
        self.origin = grid.downlink[grid.comb[0]]
        self.tones = np.array(grid.downlink) - self.origin
        self._steering = delay_phasors(self.delay_grid.turns.astype(np.float32), self.tones)

    def prepare(self, observation: Observation) -> BeamProblem:
        """Aligns the uplink in time, and chooses each user's beams and delays."""
        xp = namespace(observation.pilots)
        uplink = aligned_uplink(observation, self.panel, self.grid)
        beams, uplink_beams = user_beams(observation.pilots, uplink, self.panel, self.beam_oversampling)
        profile = xp.sum(power(self.delay_grid.of_uplink(uplink, tapered=True)), axis=(1, 2))
        profile = profile + 0.5 * (xp.roll(profile, 1, axis=-1) + xp.roll(profile, -1, axis=-1))
        profile = xp.where(like(self.unaliased, profile), np.inf, profile)
        cells = cast(xp.sort(xp.argsort(-profile, axis=-1)[:, : self.grid_delays], axis=-1), "int32")
        return BeamProblem(
            pilots=xp.matmul(beams[:, None], observation.pilots),
            noise=observation.noise_var[:, None, None],
            beams=beams,
            turns=xp.take(like(self.delay_grid.turns.astype(np.float32), profile), cells, axis=0),
            cells=cells,
            steering=xp.take(like(self._steering, profile), cells, axis=0),
            uplink=uplink,
            uplink_beams=uplink_beams,
            uplink_floor=observation.uplink_noise_var[:, None, None] / len(self.grid.uplink),
        )

    def uplink_power(self, problem: BeamProblem, uplink: Array) -> Array:
        """The uplink's power at the problem's grid points: [batch, rx, port, srs tone] -> [batch, beam, delay]."""
        return self.beam_power(problem, gather(self.delay_grid.of_uplink(uplink), problem.cells), problem.turns)

    def beam_power(self, problem: BeamProblem, gains: Array, turns: Array) -> Array:
        """The power of uplink paths as the pilots would see it: [batch, rx, port, path] -> [batch, beam, path]."""
        xp = namespace(gains)
        return xp.mean(power(xp.matmul(problem.uplink_beams[:, None], self.mixed(gains, turns))), axis=1)

    def mixed(self, gains: Array, turns: Array, undo: bool = False) -> Array:
        """Applies the ports' mix M(τ), or its inverse, to path gains [batch, rx, port, delay]."""
        xp = namespace(gains)
        mix, offsets = self.grid.port_sampling(self.panel.ports)
        offsets = offsets + self.origin
        if not offsets.any():
            return gains
        phases = xp.swapaxes(delay_phasors(turns, -offsets if undo else offsets), 1, 2)[:, None]
        return xp.matmul(like(mix, gains), phases * xp.matmul(like(mix, gains), gains))

    def covariance(
        self, problem: BeamProblem, prior: Array, noise: Array, tones: np.ndarray, steering: Array, dense: bool = False
    ) -> CombCovariance | DenseCovariance:
        """The covariance of each beam's pilots at `tones`."""
        loaded = noise + _LOADING * len(tones) * namespace(prior).sum(prior, axis=-1, keepdims=True) + 1e-12
        if not dense and len(set(np.diff(tones))) == 1:
            return CombCovariance(prior, loaded, steering)
        lags, lag_of_pair = np.unique(np.subtract.outer(tones, tones), return_inverse=True)
        return DenseCovariance(prior, loaded, steering, delay_phasors(problem.turns, lags), lag_of_pair)

    def estimate(self, problem: BeamProblem, prior: Array, noise: Array, ssb: Array | None) -> Array:
        """The channel [batch, rx, port, subcarrier] from every pilot, given `prior` [batch, beam, delay]."""
        xp = namespace(prior)
        covariance = self.covariance(problem, prior, noise, self.tones, problem.steering, dense=ssb is not None)
        gains = scaled(evidence(covariance, problem.pilots, prior, noise), prior[:, None])
        if ssb is not None:
            gains = gains + self._ssb_correction(problem, prior, covariance, gains, ssb)
        gains = self.port_gains(problem, gains)
        cells, band = problem.cells, 0
        if problem.off_grid is not None:
            between = xp.argsort(-problem.off_grid, axis=-1)[:, : prior.shape[-1] - self.grid_delays]
            waves = delay_phasors(gather(problem.turns, between), np.arange(self.grid.subcarriers))
            cells, band = xp.where(problem.off_grid > 0, -1, cells), xp.matmul(gather(gains, between), waves[:, None])
        # Put the gains back on the whole delay grid. A point that was not kept indexes past the end, and reads zero.
        kept = like(np.arange(self.delay_grid.size, dtype=np.int32)[:, None], prior) == cells[:, None]
        places = xp.where(xp.any(kept, axis=-1), xp.argmax(cast(kept, "int8"), axis=-1), prior.shape[-1])
        return self.delay_grid.to_band(gather(gains, places)) + band

    def port_gains(self, problem: BeamProblem, gains: Array) -> Array:
        """[batch, rx, beam, delay] -> true path gains [batch, rx, port, delay], averaged over the bases."""
        back = adjoint(problem.beams)[:, None] * (1 / self.beam_oversampling)
        return self.mixed(namespace(gains).matmul(back, gains), problem.turns, undo=True)

    def _ssb_correction(
        self, problem: BeamProblem, prior: Array, covariance: CombCovariance | DenseCovariance, gains: Array, ssb: Array
    ) -> Array:
        """What the one-port SSB adds to `gains`: a Kalman update, since one SSB sample mixes all the beams."""
        xp, steering = namespace(prior), covariance.steering
        weights = like(np.conj(self.grid.ssb_beam).astype(np.complex64)[:, None], prior)
        weights = weights * xp.ones_like(gains[:, :1, :1])
        # How each beam and delay enters the SSB, conjugated: [batch, beam, delay].
        entry = xp.matmul(problem.beams[:, None], self.mixed(weights, problem.turns))[:, 0]
        spread = scaled(entry, prior)
        seen = xp.swapaxes(spread, 1, 2)[..., None] * steering[:, :, None]
        flat_shape = (-1, prior.shape[-1], seen.shape[2] * seen.shape[3])
        explained = xp.matmul(
            xp.conj(xp.reshape(seen, flat_shape)), xp.swapaxes(xp.reshape(covariance.solve(seen), flat_shape), 1, 2)
        )
        identity = like(np.eye(prior.shape[-1], dtype=np.complex64), prior)
        unknown = (xp.sum(xp.conj(entry) * spread, axis=1)[:, None] * identity - explained) * (
            1 / self.beam_oversampling
        )

        tones = delay_phasors(problem.turns, np.array(self.grid.ssb))
        predicted = xp.matmul(xp.sum(xp.conj(entry)[:, None] * gains, axis=2), tones) * (1 / self.beam_oversampling)
        floor = (
            problem.noise
            + _LOADING * len(self.grid.ssb) * xp.sum(power(entry) * prior, axis=(1, 2), keepdims=True)
            + 1e-12
        )
        innovation = xp.matmul(xp.matmul(xp.swapaxes(tones, 1, 2), unknown), xp.conj(tones))
        innovation = innovation + cast(floor * like(np.eye(len(self.grid.ssb), dtype=np.float32), prior), "complex64")
        pull = xp.matmul(xp.conj(tones), xp.linalg.solve(innovation, xp.swapaxes(ssb - predicted, 1, 2)))
        step = spread[:, None] * xp.swapaxes(pull, 1, 2)[:, :, None]
        known = covariance.solve(xp.matmul(step, steering[:, None]))
        return step - scaled(xp.matmul(known, adjoint(steering)[:, None]), prior[:, None])


def uplink_prior(problem: BeamProblem, seen: Array, floor: Array) -> Array:
    """A prior [batch, beam, delay]: the uplink's power `seen` above its noise `floor`, scaled to the downlink's."""
    xp = namespace(seen)
    own = xp.maximum(seen - floor, 0) + 1e-12
    own = own / xp.mean(xp.sum(own, axis=-1, keepdims=True), axis=1, keepdims=True)
    profile = xp.maximum(xp.mean(seen, axis=1, keepdims=True) - floor, 0.02 * floor) + 1e-12
    beam = xp.maximum(xp.mean(power(problem.pilots), axis=(1, 3))[..., None] - problem.noise, 0.05 * problem.noise)
    prior = _OWN_SHARE * own + (1 - _OWN_SHARE) * beam * profile / xp.sum(profile, axis=-1, keepdims=True)
    return prior * (beam / (xp.sum(prior, axis=-1, keepdims=True) + 1e-12))


def evidence(covariance: CombCovariance | DenseCovariance, pilots: Array, prior: Array, noise: Array) -> Array:
    """AᴴC⁻¹y, [batch, rx, beam, delay]. Times the prior, it is the Wiener estimate of the gains.

    One step of iterative refinement takes out the loading's bias, and carries the gradient that `solve` does not.
    """
    xp = namespace(pilots)
    forth = covariance.steering[:, None]
    back = adjoint(forth)
    weights = covariance.solve(pilots)
    first = xp.matmul(weights, back)
    residual = pilots - xp.matmul(scaled(first, prior[:, None]), forth) - scaled(weights, noise[:, None])
    return first + xp.matmul(covariance.solve(residual), back)
