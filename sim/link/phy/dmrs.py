"""Precoded DM-RS, and the UE's estimate of its channel from them within each PRG.

The pattern is TS 38.211's type 1 on two symbols: two CDM groups on alternate subcarriers, with covers over the two
symbols and over pairs of a group's subcarriers. No data shares those symbols, so each group is sent 3 dB stronger.
"""

import functools
import math

import numpy as np

from csiloop.components.core import vectors
from csiloop.components.core.arrays import phasor
from csiloop.components.core.compiled import squared_size
from csiloop.components.core.grid import PREFIX_FRACTION

from ..kernels import kernel, subroutine
from ..settings import DMRS_PORTS, DMRS_SYMBOLS
from .modes import in_blocks

_GROUPS = 2
# The power gathered by despreading a pair of subcarriers on both symbols.
_SPREADING_GAIN = 2 * DMRS_SYMBOLS * _GROUPS
# The subcarriers from one despread pair to the next.
PAIR_STEP = 2 * _GROUPS
# The UE has a Wiener filter for each of these RMS delay spreads, in symbols, with a two-sided exponential profile.
_SPREADS = PREFIX_FRACTION * 2.0 ** np.arange(-9, 0.1, 0.5)
# A wideband PRG is filtered in pieces of eight resource blocks.
_WIDEST_FILTER = 96
# An estimation error below this share of the channel acts as added noise alone.
_HARMLESS_ERROR = 0.1
# The port sets of TS 38.212 Table 7.3.1.2.2-2 that leave room for other users, by rank. Those that need no frequency
# cover come first, since a frequency-selective channel leaks between the two ports of such a cover.
_SHARED_PORTS: dict[int, list[tuple[int, ...]]] = {
    1: [(0,), (2,), (4,), (6,), (1,), (3,), (5,), (7,)],
    2: [(0, 4), (2, 6), (0, 1), (2, 3), (4, 5), (6, 7)],
    3: [(0, 1, 4), (2, 3, 6)],
    4: [(0, 1, 4, 5), (2, 3, 6, 7)],
}


@functools.cache
def assign_ports(ranks: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Legal DM-RS ports for each of the users served together at these ranks. It is empty if there are none."""
    if sum(ranks) > DMRS_PORTS:
        return ()
    if ranks == (4,):
        # This set tells the UE that it is alone.
        return ((0, 2, 4, 6),)

    def search(chosen: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], ...]:
        if len(chosen) == len(ranks):
            return chosen
        rank, taken = ranks[len(chosen)], {port for ports in chosen for port in ports}
        # Three or four users of rank 2 cannot all avoid the frequency cover, so each gets the two ports of one.
        options = _SHARED_PORTS[rank][2 if rank == 2 and ranks.count(2) > 2 else 0 :]
        return next(filter(None, (search((*chosen, ports)) for ports in options if taken.isdisjoint(ports))), ())

    return search(())


@functools.cache
def port_patterns(band: int) -> np.ndarray:
    """The covers of TS 38.211 Table 7.4.1.1.2-1 for ports 1000 to 1007, [port, symbol, subcarrier]."""
    port, symbol, subcarrier = np.ogrid[:DMRS_PORTS, :DMRS_SYMBOLS, :band]
    cover = (-1) ** (port // 4 * symbol + port % 2 * (subcarrier // _GROUPS))
    return (np.sqrt(_GROUPS) * cover * (subcarrier % _GROUPS == port // 2 % _GROUPS)).astype(np.float32)


def estimate_channel(received: np.ndarray, port: int, width: int, noise_var: float) -> tuple[np.ndarray, float]:
    """One port's channel [rx, subcarrier] in PRGs of `width` subcarriers, and the variance of its error.

    `received` [rx, symbol, subcarrier] has had the sequence removed. The UE knows its noise level. It removes the mean
    delay that the DM-RS show, and then applies the Wiener filter with the lowest estimated error on them.
    """
    rx, _, band = received.shape
    group, width, noise_var = port // 2 % _GROUPS, min(width, _WIDEST_FILTER), noise_var / _SPREADING_GAIN
    matched = (received * port_patterns(band)[port]).sum(axis=1) / _SPREADING_GAIN

    def despread(tones: np.ndarray) -> np.ndarray:
        return tones[:, group::_GROUPS].reshape(rx, -1, 2).sum(axis=-1)

    turn = _measured_turn(_whole_prgs(despread(matched), width))
    ramp = phasor(turn / PAIR_STEP * np.arange(band, dtype=np.float32))
    pairs = despread(matched * ramp.conj())
    best, error, strength = _chosen_filter(_whole_prgs(pairs, width), noise_var, *_filter_tables(width))
    whole = (band - band % width) // PAIR_STEP
    parts = []
    for some, size in ((pairs[:, :whole], width), (pairs[:, whole:], band % width)):
        if size:
            basis, strengths, synthesis = (factor[best] for factor in _wiener_factors(group, size))
            wiener = (basis / (strengths + noise_var / strength)) @ synthesis.T
            parts.append((some.reshape(-1, len(wiener)) @ wiener.astype(np.complex64)).reshape(rx, -1))
    return np.concatenate(parts, axis=1) * ramp, max(error, noise_var / width)


def estimation_losses(
    arrived: np.ndarray, ranks: np.ndarray, edges: np.ndarray, prg_widths: list[int], noise_vars: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the errors of `estimate_channel` are expected to cost, in subbands whose PRGs have `prg_widths` subcarriers.

    The first three arguments are those of `mmse.scheduled_sinrs`, on every `PAIR_STEP`-th subcarrier, and `noise_vars`
    is [cell, user]. Returns the errors' variance over all of a user's layers [cell, subband, user], and the share of
    each layer's amplitude that is kept [cell, subband, layer].
    """
    errors, amplitudes = np.zeros(ranks.shape), np.ones((*ranks.shape[:2], arrived.shape[-1]))
    for width in set(prg_widths):
        subbands, filtered = np.flatnonzero(np.equal(prg_widths, width)), min(width, _WIDEST_FILTER)
        tables = _filter_tables(filtered)
        _add_losses(arrived, ranks, edges, subbands, filtered // PAIR_STEP, noise_vars, *tables, errors, amplitudes)
    return errors, amplitudes


@kernel
def _add_losses(
    arrived: np.ndarray,
    ranks: np.ndarray,
    edges: np.ndarray,
    subbands: np.ndarray,
    prg_pairs: int,
    noise_vars: np.ndarray,
    projections: np.ndarray,
    strengths: np.ndarray,
    errors: np.ndarray,
    amplitudes: np.ndarray,
) -> None:
    (cells, _, users), rx = ranks.shape, arrived.shape[3]
    covariance = np.empty(projections.shape[2], np.float32)
    for subband in subbands:
        start, tones = edges[subband], edges[subband + 1] - edges[subband]
        prgs = tones // prg_pairs
        pairs = np.empty((prg_pairs, prgs * rx), np.complex64)
        for cell in range(cells):
            layer = 0
            for user in range(users):
                for _ in range(ranks[cell, subband, user]):
                    total = 0.0
                    for prg in range(prgs + 1):
                        for pair in range(min(prg_pairs, tones - prg * prg_pairs)):
                            for antenna in range(rx):
                                entry = arrived[cell, start + prg * prg_pairs + pair, user, antenna, layer]
                                total += squared_size(entry)
                                if prg < prgs:
                                    pairs[pair, prg * rx + antenna] = entry
                    noise_var = noise_vars[cell, user] / _SPREADING_GAIN
                    error = _best_filter(pairs, _turn(pairs), noise_var, 0.0, projections, strengths, covariance)[1]
                    errors[cell, subband, user] += error
                    # What a Wiener filter misses of a channel is lost to the signal too. That shows below about -5 dB.
                    missed = error / (total / (rx * tones) + 1e-30)
                    lost = min(max(5 * (missed - _HARMLESS_ERROR), 0.0), missed, 1.0)
                    amplitudes[cell, subband, layer] = np.sqrt(1 - lost)
                    layer += 1


def _whole_prgs(pairs: np.ndarray, width: int) -> np.ndarray:
    """[rx, pair] -> [pair, rx · prg], without a short last PRG."""
    count = width // PAIR_STEP
    return np.ascontiguousarray(pairs[:, : pairs.shape[-1] // count * count].reshape(-1, count).T, np.complex64)


@kernel
def _measured_turn(pairs: np.ndarray) -> float:
    """The mean phase step from pair to pair, within −3π/2 to π/2, since most delays are positive."""
    turn = _turn(pairs)
    return math.atan2(turn.real, -turn.imag) - np.pi / 2


@kernel
def _chosen_filter(
    pairs: np.ndarray, noise_var: float, projections: np.ndarray, strengths: np.ndarray
) -> tuple[int, float, float]:
    """`_best_filter` for noisy `pairs` that have had their mean delay removed."""
    covariance = np.empty(projections.shape[2], np.float32)
    return _best_filter(pairs, 1 + 0j, noise_var, noise_var, projections, strengths, covariance)


@subroutine
def _turn(pairs: np.ndarray) -> complex:
    """The mean step from pair to pair of `pairs` [pair, prg], as a phasor."""
    total = 1e-30 + 0j
    for pair in range(len(pairs) - 1):
        total += _correlation(pairs, pair, pair + 1)
    return total * (1 / np.sqrt(squared_size(total)))


@subroutine
def _best_filter(
    pairs: np.ndarray,
    turn: complex,
    noise_var: float,
    present: float,
    projections: np.ndarray,
    strengths: np.ndarray,
    covariance: np.ndarray,
) -> tuple[int, float, float]:
    """The filter with the lowest mean squared error under `noise_var` (Stein's estimate), that error, and the power.

    `pairs` [pair, prg] hold noise of variance `present`, and their mean delay shows as the step `turn`.
    `covariance` is room for the entries of `_filter_tables`.
    """
    count, prgs = pairs.shape
    entry, power, back = 0, 0.0, 1 / prgs + 0j
    for lag in range(count):
        for pair in range(count - lag):
            covariance[entry] = (_correlation(pairs, pair, pair + lag) * back).real
            power += covariance[entry] / count if lag == 0 else 0.0
            entry += 1
        back *= turn.conjugate()
    strength, best, lowest = max(power - present, present / 10 + 1e-20), 0, 1e300
    # Each vector holds a group of filters.
    for group in range(len(strengths)):
        errors = vectors.filled(0.0)
        for mode in range(count):
            energy = vectors.filled(-present)
            for entry in range(len(covariance)):
                energy += covariance[entry] * vectors.load(projections[group, mode, entry], 0)
            lost = noise_var / (strength * vectors.load(strengths[group, mode], 0) + noise_var)
            errors += energy * lost * lost + noise_var * (1 - lost) * (1 - lost)
        for index in range(min(vectors.WIDTH, len(_SPREADS) - group * vectors.WIDTH)):
            if vectors.entry(errors, index) < lowest:
                best, lowest = group * vectors.WIDTH + index, vectors.entry(errors, index)
    return best, lowest / count, strength


@subroutine
def _correlation(pairs: np.ndarray, earlier: int, later: int) -> complex:
    total = 0j
    for prg in range(pairs.shape[1]):
        total += pairs[earlier, prg].conjugate() * pairs[later, prg]
    return total


@functools.cache
def _filter_tables(width: int) -> tuple[np.ndarray, np.ndarray]:
    """What each entry of the pairs' covariance adds to the energy in each filter's modes, and the modes' strengths.

    These are [group, mode, entry, filter] and [group, mode, filter]. The entries run along the main diagonal, and then
    along each one above it.
    """
    basis, strengths, _ = _wiener_factors(0, width)
    count = basis.shape[1]
    lag, pair = np.nonzero(np.add.outer(range(count), range(count)) < count)
    projections = basis[:, pair] * basis[:, pair + lag] * np.where(lag, 2, 1)[:, None]

    def in_groups(by_filter: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(in_blocks(by_filter.T, vectors.WIDTH), -2, 0), np.float32)

    return in_groups(projections), in_groups(strengths)


@functools.cache
def _wiener_factors(group: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each spread: the pairs' eigenvectors [pair, mode], eigenvalues [mode] and responses [subcarrier, mode]."""
    tones = np.arange(width)
    correlation = 1 / (1 + 2 * (np.pi * _SPREADS[:, None, None] * np.subtract.outer(tones, tones)) ** 2)
    first = tones[group::PAIR_STEP]
    with_pairs = (correlation[..., first] + correlation[..., first + _GROUPS]) / 2
    strengths, basis = np.linalg.eigh((with_pairs[:, first] + with_pairs[:, first + _GROUPS]) / 2)
    return basis, np.maximum(strengths, 0), with_pairs @ basis
