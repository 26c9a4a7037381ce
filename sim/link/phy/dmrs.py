"""Precoded DM-RS, and the UE's estimate of its channel from them within each PRG.

The pattern is TS 38.211's type 1 on two symbols: two CDM groups on alternate subcarriers, with covers over the two
symbols and over pairs of a group's subcarriers. No data shares those symbols, so each group is sent 3 dB stronger.
"""

import functools

import numpy as np

from csiloop.components.core.arrays import adjoint, phasor
from csiloop.components.core.grid import PREFIX_FRACTION

from ..settings import DMRS_PORTS, DMRS_SYMBOLS

_GROUPS = 2
# The power gathered by despreading a pair of subcarriers on both symbols.
_SPREADING_GAIN = 2 * DMRS_SYMBOLS * _GROUPS
# The subcarriers from one despread pair to the next.
PAIR_STEP = 2 * _GROUPS
# The UE has a Wiener filter for each of these RMS delay spreads, in symbols, with a two-sided exponential profile.
_SPREADS = PREFIX_FRACTION * 2.0 ** np.arange(-9, 0.1, 0.5)
# A wideband PRG is filtered in pieces of eight resource blocks.
_WIDEST_FILTER = 96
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

    ramp = phasor(_turn(_whole_prgs(despread(matched), width)) / PAIR_STEP * np.arange(band, dtype=np.float32))
    pairs = despread(matched * ramp.conj())
    errors, strength = _filter_errors(_whole_prgs(pairs, width), noise_var, noise_var)
    whole = (band - band % width) // PAIR_STEP
    parts = []
    for some, size in ((pairs[:, :whole], width), (pairs[:, whole:], band % width)):
        if size:
            basis, strengths, synthesis = (factor[errors.argmin()] for factor in _wiener_factors(group, size))
            wiener = (basis / (strengths + noise_var / strength)) @ synthesis.T
            parts.append((some.reshape(-1, len(wiener)) @ wiener.astype(np.complex64)).reshape(rx, -1))
    return np.concatenate(parts, axis=1) * ramp, max(float(errors.min()), noise_var / width)


def expected_error(channel: np.ndarray, width: int, noise_var: np.ndarray) -> np.ndarray:
    """The error variance of `estimate_channel`, [...], for a channel [rx, ..., tone] on every `PAIR_STEP`-th tone."""
    pairs = _whole_prgs(channel, min(width, _WIDEST_FILTER))
    pairs = pairs * phasor(-_turn(pairs)[..., None, None] * np.arange(pairs.shape[-1], dtype=np.float32))
    return _filter_errors(pairs, noise_var / _SPREADING_GAIN, 0)[0].min(axis=-1)


def _whole_prgs(pairs: np.ndarray, width: int) -> np.ndarray:
    """[rx, ..., pair] -> [..., rx · prg, pair], without a short last PRG."""
    count = width // PAIR_STEP
    return np.moveaxis(pairs[..., : pairs.shape[-1] // count * count], 0, -2).reshape(*pairs.shape[1:-1], -1, count)


def _turn(pairs: np.ndarray) -> np.ndarray:
    """The mean phase step from pair to pair, within −3π/2 to π/2, since most delays are positive."""
    return np.angle(1j * np.vecdot(pairs[..., :-1], pairs[..., 1:]).sum(axis=-1)) - np.pi / 2


def _filter_errors(pairs: np.ndarray, noise_var: np.ndarray | float, present: float) -> tuple[np.ndarray, np.ndarray]:
    """Each filter's mean squared error [..., spread] under `noise_var` (Stein's estimate), and the power [...].

    `pairs` [..., prg, pair] hold noise of variance `present`.
    """
    count = pairs.shape[-1]
    basis, strengths, _ = _wiener_factors(0, count * PAIR_STEP)
    covariance = (adjoint(pairs) @ pairs).real / pairs.shape[-2]
    energies = np.tensordot(covariance, basis[:, :, None] * basis[:, None], ((-2, -1), (1, 2))) - present
    strength = np.maximum(energies[..., 0, :].mean(axis=-1), present / 10 + 1e-20)
    noise = np.asarray(noise_var)[..., None, None]
    kept = 1 - noise / (strength[..., None, None] * strengths + noise)
    return (energies * (1 - kept) ** 2 + noise * kept**2).mean(axis=-1), strength


@functools.cache
def _wiener_factors(group: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each spread: the pairs' eigenvectors [pair, mode], eigenvalues [mode] and responses [subcarrier, mode]."""
    tones = np.arange(width)
    correlation = 1 / (1 + 2 * (np.pi * _SPREADS[:, None, None] * np.subtract.outer(tones, tones)) ** 2)
    first = tones[group::PAIR_STEP]
    with_pairs = (correlation[..., first] + correlation[..., first + _GROUPS]) / 2
    strengths, basis = np.linalg.eigh((with_pairs[:, first] + with_pairs[:, first + _GROUPS]) / 2)
    return basis, np.maximum(strengths, 0), with_pairs @ basis
