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
from ..uplink_timing import aligned_uplink, timing_reach
from .pilot_covariance import CombCovariance, DenseCovariance
from .sparse_timing import FEW_PILOTS, VERY_FEW_PILOTS, likeliest_shift
from .user_beams import user_beams

# Added to the noise, as a share of the covariance's trace, so that single precision can invert it.
_LOADING = 4e-6
# A path fades independently on the two links, so only this share of the prior is the uplink's power in the same beam
# and delay. The rest is the beam's power times the delay profile of all beams.
_OWN_SHARE = 0.8
# Delays up to this many cyclic prefixes are modelled whatever the uplink shows, as far as they are unaliased.
_WINDOW_PREFIXES = 1.2
# The links may have different strongest paths, so the timing search raises each delay's power to this exponent.
# Delays within this factor of the uplink's noise are not raised further.
_TIMING_EXPONENT, _TIMING_MARGIN = 0.55, 20
# A path may lie a tap or two elsewhere on the downlink, so its power counts this much at the grid points around it.
_NEIGHBOURS = {shift: min(2 / 4 ** abs(shift), 1) for shift in range(-7, 8)}


class BeamProblem(NamedTuple):
    """One batch in the users' own beams, on the delays that can hold power."""

    pilots: Array  # [batch, rx, beam, pilot]
    noise: Array  # [batch, 1, 1]
    beams: Array  # [batch, beam, port]
    turns: Array = None  # [batch, delay]: the delays, ascending, in turns per subcarrier
    cells: Array = None  # [batch, delay]: the nearest point of the delay grid
    steering: Array = None  # [batch, delay, pilot]: what a path of unit gain gives on each pilot
    off_grid: Array = None  # [batch, delay]: 1 for a delay between grid points, if there are any
    uplink: Array = None  # [batch, look, port, srs tone], aligned
    uplink_beams: Array = None  # [batch, beam, port]
    uplink_floor: Array = None  # [batch, 1, 1]: the noise at each of the uplink's delays
    carrier_ratio: Array = None  # [batch]: the uplink's carrier over the downlink's


class BeamWiener:
    """The filter for a panel and a grid.

    It models every delay of the unaliased window, and the `late_delays` others at which the uplink is strongest.
    """

    def __init__(self, panel: Panel, grid: PilotGrid, beam_oversampling: int, late_delays: int) -> None:
        self.panel, self.grid, self.beam_oversampling = panel, grid, beam_oversampling
        self.delay_grid = DelayGrid(grid)
        early, late = unaliased_window(grid, _WINDOW_PREFIXES)
        self.unaliased = (self.delay_grid.turns >= early) & (self.delay_grid.turns < late)
        self.grid_delays = min(self.delay_grid.size, int(self.unaliased.sum()) + late_delays)
        self.origin = grid.downlink[grid.comb[0]]
        self.tones = np.array(grid.downlink) - self.origin
        self._offsets = np.unique(grid.port_sampling(panel.ports)[1] + self.origin, return_inverse=True)
        self.is_sparse = grid.is_uniform and 1 < grid.pilots <= FEW_PILOTS
        self._steering = delay_phasors(self.delay_grid.turns.astype(np.float32), self.tones)

    def prepare(self, observation: Observation) -> BeamProblem:
        """Chooses each user's beams, aligns the uplink in time, and chooses the delays."""
        xp = namespace(observation.pilots)
        beams, uplink_beams, ratio = user_beams(
            observation.pilots, observation.uplink, self.panel, self.beam_oversampling
        )
        problem = BeamProblem(
            pilots=xp.matmul(beams[:, None], observation.pilots),
            noise=observation.noise_var[:, None, None],
            beams=beams,
            uplink_beams=uplink_beams,
            uplink_floor=observation.uplink_noise_var[:, None, None] / len(self.grid.uplink),
            carrier_ratio=ratio,
        )
        turns, steering = (like(x, beams) for x in (self.delay_grid.turns.astype(np.float32), self._steering))
        if self.is_sparse and self.grid.pilots <= VERY_FEW_PILOTS:
            seen = self.beam_power(problem, self.delay_grid.of_uplink(observation.uplink), turns[None])
            shift = self.likeliest_shift(problem, seen, steering[None], timing_reach(self.grid))
            uplink = observation.uplink * delay_phasors(shift, np.array(self.grid.uplink))[:, None, None]
        else:
            uplink = aligned_uplink(observation, self.panel, self.grid)
        profile = xp.sum(power(self.delay_grid.of_uplink(uplink, tapered=True)), axis=(1, 2))
        profile = sum(weight * xp.roll(profile, shift, axis=-1) for shift, weight in _NEIGHBOURS.items())
        profile = xp.where(like(self.unaliased, profile), np.inf, profile)
        cells = cast(xp.sort(xp.argsort(-profile, axis=-1)[:, : self.grid_delays], axis=-1), "int32")
        return problem._replace(
            turns=xp.take(turns, cells, axis=0), cells=cells, steering=xp.take(steering, cells, axis=0), uplink=uplink
        )

    def likeliest_shift(self, problem: BeamProblem, heard: Array, steering: Array, reach: float) -> Array:
        """How much later [batch], in turns, the downlink has the paths of power `heard` [batch, beam, delay]."""
        level = namespace(heard).mean(heard, axis=1, keepdims=True) + _TIMING_MARGIN * problem.uplink_floor + 1e-12
        weights = level ** (_TIMING_EXPONENT - 1)
        prior = uplink_prior(problem, weights * heard, weights * problem.uplink_floor)
        return likeliest_shift(problem.pilots, problem.noise, prior, steering, self.grid.pilot_step, reach)

    def uplink_power(self, problem: BeamProblem, uplink: Array) -> Array:
        """The uplink's power at the problem's grid points: [batch, look, port, srs tone] -> [batch, beam, delay]."""
        return self.beam_power(problem, gather(self.delay_grid.of_uplink(uplink), problem.cells), problem.turns)

    def beam_power(self, problem: BeamProblem, gains: Array, turns: Array) -> Array:
        """The power of uplink paths as the pilots would see it: [batch, look, port, path] -> [batch, beam, path]."""
        xp = namespace(gains)
        return xp.mean(power(xp.matmul(problem.uplink_beams[:, None], self.mixed(gains, turns))), axis=1)

    def mixed(self, gains: Array, turns: Array, undo: bool = False) -> Array:
        """Applies the ports' mix M(τ), or its inverse, to path gains [batch, rx, port, delay]."""
        xp = namespace(gains)
        offsets, of_port = self._offsets
        if not offsets.any():
            return gains
        phases = xp.swapaxes(delay_phasors(turns, -offsets if undo else offsets), 1, 2)[:, None]
        if not self.grid.paired:
            return xp.take(phases, of_port, axis=2) * gains
        # The sum of a CDM pair turns with the first of its subcarriers, and their difference with the second.
        blocks = (self.panel.ports // (2 * self.grid.pair_stride), 2, self.grid.pair_stride)
        phases, pairs = (
            xp.reshape(x, (-1, x.shape[1], *blocks, x.shape[-1]))
            for x in (xp.take(0.5 * phases, of_port, axis=2), gains)
        )
        total = phases[:, :, :, 0] * (pairs[:, :, :, 0] + pairs[:, :, :, 1])
        difference = phases[:, :, :, 1] * (pairs[:, :, :, 0] - pairs[:, :, :, 1])
        return xp.reshape(xp.stack([total + difference, total - difference], axis=3), (-1, *gains.shape[1:]))

    def covariance(
        self, problem: BeamProblem, prior: Array, noise: Array, tones: np.ndarray, steering: Array, dense: bool = False
    ) -> CombCovariance | DenseCovariance:
        """The covariance of each beam's pilots at `tones`."""
        loaded = noise + _LOADING * len(tones) * namespace(prior).sum(prior, axis=-1, keepdims=True) + 1e-12
        if not dense and len(set(np.diff(tones))) == 1:
            return CombCovariance(prior, loaded, steering)
        lags, lag_of_pair = np.unique(np.subtract.outer(tones, tones), return_inverse=True)
        return DenseCovariance(prior, loaded, steering, delay_phasors(problem.turns, lags), lag_of_pair)

    def estimate(
        self, problem: BeamProblem, prior: Array, noise: Array, ssb: Array | None, known: Array | None = None
    ) -> Array:
        """The channel [batch, rx, port, subcarrier] from every pilot, given `prior` [batch, beam, delay].

        The prior is the variance about the `known` gains [batch, rx, beam, delay], or about zero.
        """
        xp = namespace(prior)
        covariance = self.covariance(problem, prior, noise, self.tones, problem.steering, dense=ssb is not None)
        gains = wiener_gains(covariance, problem.pilots, prior, noise, known)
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


def wiener_gains(
    covariance: CombCovariance | DenseCovariance, pilots: Array, prior: Array, noise: Array, known: Array | None
) -> Array:
    """The estimate [batch, rx, beam, delay] of gains that vary by `prior` about the `known` ones, or about zero."""
    if known is None:
        return scaled(evidence(covariance, pilots, prior, noise), prior[:, None])
    rest = pilots - namespace(pilots).matmul(known, covariance.steering[:, None])
    return known + wiener_gains(covariance, rest, prior, noise, None)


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
