"""What the network of `wiener-net` reads: log-powers along the delay axis, for each beam and for all together.

Beam maps are [batch, map, beam, delay], and shared maps [batch, map, 1, delay].
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, adjoint, cast, constant, delay_phasors, gather, like, namespace, pad, power, scaled
from ...core.grid import PREFIX_FRACTION
from .beam_filter import BeamProblem, BeamWiener, uplink_prior
from .joined_beams import Signatures, agreement, path_patterns
from .path_search import PATHS, find_paths, on_downlink
from .pilot_covariance import correlations

# How many beam maps and shared maps the first stage reads, and each later one.
FIRST_MAPS, LATER_MAPS = (7, 27), (5, 33)

# A strong path is often a cluster too narrow to resolve, so it gets a weaker delay on either side.
_FLANKED_PATHS, _FLANK_TAPS, _FLANK_SHARE = 6, 0.15, 0.05
# The starting prior's share that follows the uplink's spectrum rather than the paths found in it.
_SPECTRUM_SHARE = 0.1
# On a sparse comb the paths are timed once more, together, within this reach.
_FINE_REACH_TAPS = 1.5
# How far from its place on the uplink the downlink may have a path whose delay differs between the links.
_MISMATCH_TAPS = 2.0
# More looks than these tell the network nothing new.
_MOST_LOOKS = 8


class FirstStageInputs(NamedTuple):
    """What the first stage starts from, none of which depends on the network's weights."""

    pilots: Array  # [batch, rx, beam, comb pilot]
    steering: Array  # [batch, delay, comb pilot]
    log_prior: Array  # [batch, beam, delay]
    maps: Array  # [batch, map, beam, delay]
    shared: Array  # [batch, map, 1, delay]
    # [batch, 2, beam, delay]: the pilots' spectrum at the aliases that the uplink suggests, and at the earliest ones.
    fallbacks: Array
    signatures: Signatures | None  # if the beams are joined


def first_maps(
    wiener: BeamWiener, problem: BeamProblem, antenna_pilots: Array, joined: bool
) -> tuple[BeamProblem, FirstStageInputs]:
    """The problem with the uplink's paths among its delays, and the first stage's inputs."""
    xp, grid = namespace(problem.noise), wiener.grid
    problem, prior, spectrum, rest, signatures, purity = _with_paths(wiener, problem, antenna_pilots, joined)
    pilots = xp.take(problem.pilots, grid.comb, axis=-1)
    steering = xp.take(problem.steering, grid.comb, axis=-1)
    # The pilots get their gradient through the filter alone, and not through the maps, whose roots are steep at zero.
    aliased = xp.mean(power(xp.matmul(constant(pilots), adjoint(steering)[:, None])), axis=1) / len(grid.comb) ** 2
    level = xp.mean(power(constant(pilots)), axis=(1, 3))[..., None]
    unaliased = xp.take(like(wiener.unaliased.astype(np.float32), level), problem.cells, axis=0)[:, None]
    # Spread a little power over the unaliased window, which the network can raise if the uplink is useless.
    prior = prior + level * (unaliased * (1e-3 / int(wiener.unaliased.sum())) + 1e-8) + 1e-12

    powers, turns = [prior, spectrum, rest, aliased], problem.turns[:, None]
    noise = constant(problem.noise) / len(grid.comb) + 1e-9
    widened = _widened(prior, problem, grid.subcarriers)
    expected, expected_widened = (_spectrum_on_pilots(x, steering) + noise for x in (prior, widened))
    nearby = widened * aliased / expected_widened
    fallbacks = xp.stack([nearby, aliased * (0.5 * unaliased * (1 - problem.off_grid[:, None]))], axis=1)
    gap_taps = (turns - xp.roll(turns, 1, axis=-1)) * grid.subcarriers
    # The uplink can be trusted if it resembles the downlink. Compare the two by beam, and by beam and delay.
    heard = xp.maximum(spectrum - problem.uplink_floor, 0)
    by_beam = _agreement(level, xp.sum(heard, axis=-1, keepdims=True))
    foreseen = _total(aliased * heard) / (_total(heard * xp.max(aliased, axis=-1, keepdims=True)) + 1e-30)
    contrast = _total(aliased * heard) / (_total(heard * xp.mean(aliased, axis=-1, keepdims=True)) + 1e-30)
    facts = [
        unaliased,
        2 * problem.off_grid[:, None],
        2 * xp.tanh(2 * xp.abs(gap_taps)) - 1,
        xp.tanh(turns * (grid.subcarriers / 3)),
        xp.tanh(turns / PREFIX_FRACTION / 2),
        _level(problem.noise / len(grid.comb)),
        _level(problem.uplink_floor),
        xp.log(1.001 - by_beam) / 1.5 + 2,
        5 * foreseen - 2.5,
        xp.log(contrast + 0.1) - 2,
        np.log(wiener.delay_grid.sounded / grid.subcarriers).item(),
        np.log(len(grid.comb) / 40).item(),
        np.log(min(grid.pilot_step, 48) / 12).item(),
        np.log(pilots.shape[1] * wiener.panel.ports / 32).item() / 2,
    ]
    facts += [
        _level(_pooled(expected)),
        _level(_pooled(nearby)),
        *(_misfit(aliased + noise, x + noise, level, unaliased) for x in (expected, expected_widened)),
        *_place_in_profile(_pooled(prior), turns, grid.subcarriers),
        2 * purity,
        np.log(min(problem.uplink.shape[1], _MOST_LOOKS)).item() / 2,
        np.log(min(max(grid.pilot_step, 48), 144) / 48).item(),
    ]
    zeros = xp.zeros_like(turns)
    maps = [
        *map(_level, powers),
        _level(level / len(grid.comb)) + xp.zeros_like(prior),
        _level(expected),
        _level(nearby),
    ]
    shared = xp.stack([*(_level(_pooled(x)) for x in powers), *(zeros + fact for fact in facts)], axis=1)
    return problem, FirstStageInputs(
        pilots, steering, xp.log(prior), xp.stack(maps, axis=1), shared, fallbacks, signatures
    )


def later_maps(start: FirstStageInputs, prior: Array, evidence: Array, precision: Array) -> tuple[Array, Array]:
    """Beam maps and shared maps of what a Wiener filter found with `prior`."""
    xp, fixed_prior, precision = namespace(prior), constant(prior), precision + 1e-12
    strength = xp.mean(power(constant(evidence)), axis=1)
    # The surprise is the power found over the power expected, and averages 1 under a correct prior. The certainty is
    # 0 where the pilots say nothing about a gain, and 1 where they decide it.
    surprise, certainty = strength / precision, xp.minimum(fixed_prior * precision, 1)
    views = [(prior, _level), (strength * fixed_prior**2, _level), (surprise, _ratio), (certainty, _ratio)]
    weighted = _pooled(surprise * certainty) / (_pooled(certainty) + 1e-9)
    agrees = xp.zeros_like(weighted)
    if start.signatures is not None:
        agrees = 2 * agreement(start.signatures, constant(scaled(evidence, prior[:, None])))[:, None]
    shared = xp.stack([*(view(_pooled(x)) for x, view in views), _ratio(weighted), agrees], axis=1)
    return xp.stack([*(view(x) for x, view in views), 3 * certainty], axis=1), xp.concatenate(
        [start.shared, shared], axis=1
    )


def _with_paths(
    wiener: BeamWiener, problem: BeamProblem, antenna_pilots: Array, joined: bool
) -> tuple[BeamProblem, Array, Array, Array, Signatures | None, Array]:
    """Adds the exact delays of the uplink's paths to the problem.

    Also returns, each [batch, beam, delay], a prior, the uplink's spectrum, and its spectrum without those paths.
    If the beams are `joined`, the paths' signatures follow, and how pure each is, [batch, 1, delay].
    """
    xp, grid, delays = namespace(problem.noise), wiener.grid, wiener.delay_grid

    def antennas(x: Array) -> Array:
        return xp.reshape(x, (-1, x.shape[1] * x.shape[2], x.shape[3]))

    def by_port(x: Array) -> Array:
        return xp.reshape(x, (-1, *problem.uplink.shape[1:3], x.shape[-1]))

    paths = find_paths(antennas(problem.uplink), delays)
    found_power = wiener.beam_power(problem, by_port(paths.gains), paths.turns)
    if wiener.is_sparse:
        steering, reach = delay_phasors(paths.turns, wiener.tones), _FINE_REACH_TAPS / grid.subcarriers
        shift = wiener.likeliest_shift(problem, found_power, steering, reach)
        path_turns = paths.turns + shift[:, None]
    else:
        comb, noise = antennas(xp.take(antenna_pilots, grid.comb, axis=-1)), constant(problem.noise[:, 0])
        path_turns = on_downlink(paths, comb, wiener.tones[grid.comb], noise, grid.subcarriers)
    strongest = xp.argsort(-xp.sum(found_power, axis=1), axis=-1)[:, :_FLANKED_PATHS]
    centres, flank_power = gather(path_turns, strongest), _FLANK_SHARE * gather(found_power, strongest)
    flank = _FLANK_TAPS / grid.subcarriers
    found = xp.concatenate([path_turns, centres - flank, centres + flank], axis=-1)
    found_power = xp.concatenate([found_power, flank_power, flank_power], axis=-1)

    turns = xp.concatenate([found, problem.turns], axis=-1)
    order = xp.argsort(turns, axis=-1)
    turns, off_grid = gather(turns, order), cast(order < PATHS + 2 * _FLANKED_PATHS, "float32")
    cells = xp.clip(cast(xp.round(turns * delays.period), "int32") + delays.early, 0, delays.size - 1)
    longer = problem._replace(turns=turns, cells=cells, steering=delay_phasors(turns, wiener.tones), off_grid=off_grid)
    spectrum, rest = (wiener.uplink_power(longer, x) for x in (problem.uplink, by_port(paths.rest)))

    sharp = gather(pad(found_power, turns.shape[-1]), order)
    sharp = sharp + 0.5 * (1 - off_grid[:, None]) * xp.maximum(_pooled(rest) - problem.uplink_floor, 0)
    broad = uplink_prior(longer, spectrum * (1 - off_grid[:, None]), problem.uplink_floor)
    # An SRS on a small part of the band cannot place paths as finely as the downlink needs.
    share = max(_SPECTRUM_SHARE, 1 - 2 * delays.sounded / grid.subcarriers)
    prior = (1 - share) * uplink_prior(longer, sharp, 0) + share * broad
    if not joined:
        return longer, prior, spectrum, rest, None, 0.0
    patterns, purity = path_patterns(wiener, problem, by_port(paths.gains), path_turns)
    places, at_delay = cast(xp.argsort(order, axis=-1)[:, :PATHS], "int32"), cast(xp.minimum(order, PATHS), "int32")
    return longer, prior, spectrum, rest, Signatures(patterns, places, at_delay), gather(purity, at_delay)[:, None]


def _widened(prior: Array, problem: BeamProblem, subcarriers: int) -> Array:
    """The `prior` with each delay's power spread over the grid points around it."""
    xp, taps = namespace(prior), problem.turns * (subcarriers / _MISMATCH_TAPS)
    spread = (1 - problem.off_grid[:, None]) / xp.square(1 + xp.square(taps[:, :, None] - taps[:, None]))
    return xp.matmul(prior / xp.sum(spread, axis=-1)[:, None], spread)


def _spectrum_on_pilots(prior: Array, steering: Array) -> Array:
    """The mean spectrum of a comb's pilots under `prior`: folded, and with the side lobes of the band."""
    xp, count = namespace(prior), steering.shape[-1]
    pairs = np.r_[count, 2 * np.arange(count - 1, 0, -1)] / count**2
    lags = correlations(prior, steering) * like(pairs.astype(np.complex64), prior)
    return xp.abs(xp.real(xp.matmul(lags, adjoint(steering))))


def _misfit(measured: Array, expected: Array, level: Array, unaliased: Array) -> Array:
    """How unlike two spectra are, [batch, 1, 1]: Itakura and Saito's distance, with more weight on strong beams."""
    xp, ratio = namespace(measured), measured / expected
    weights = xp.sqrt(level + 1e-12) * unaliased
    return xp.log(_total(weights * (ratio - xp.log(ratio) - 1)) / _total(weights) + 0.02) + 0.5


def _place_in_profile(profile: Array, turns: Array, subcarriers: int) -> tuple[Array, Array]:
    """Each delay over the `profile`'s mean one, and the power that comes later. Both tell a path's usual power."""
    xp, share = namespace(profile), profile / _total(profile)
    mean = _total(share * xp.abs(turns)) + 0.5 / subcarriers
    return 2 * xp.tanh(turns / (6 * mean)), xp.log(xp.maximum(1 - xp.cumsum(share, axis=-1), 0) + 1e-3) / 3 + 1


def _level(x: Array) -> Array:
    """A power as the network reads it: −70 to +10 dB become about −2 to 2."""
    return namespace(x).log(x + 1e-7) / 4.6 + 1.5


def _ratio(x: Array) -> Array:
    """A ratio of powers as the network reads it."""
    return namespace(x).log(x + 1e-3) / 2 + 0.5


def _agreement(a: Array, b: Array) -> Array:
    """1 if the two powers are proportional, 0 if they never overlap."""
    xp = namespace(a)
    return _total(xp.sqrt(a * b)) / xp.sqrt(_total(a) * _total(b) + 1e-30)


def _pooled(x: Array) -> Array:
    return namespace(x).mean(x, axis=1, keepdims=True)


def _total(x: Array) -> Array:
    return namespace(x).sum(x, axis=(1, 2), keepdims=True)
