"""Turns the users' modes (`modes.py`) into one precoder per PRG."""

from typing import Any

import numpy as np

from csiloop.components.core.compiled import squared_size

from ..kernels import invert_row, kernel, subroutine
from ..settings import LinkSettings, is_users_own
from .own_precoder import own_precoders

# Zero forcing is regularised as for this SNR, so that identical reports give a finite precoder.
_MAX_GAIN = 1e6
_RANDOM, _ZF, _RZF, _SLNR = range(4)
_KINDS = {"random": _RANDOM, "zf": _ZF, "rzf": _RZF, "slnr": _SLNR}


def precode(
    kind: Any, modes: np.ndarray, gains: np.ndarray, ranks: np.ndarray, layers: int, whole_covariance: bool = True
) -> np.ndarray:
    """Precoders [prg, layer, port] for `modes` [prg, user, mode, port]. The PRGs may be those of any cells.

    The users take `ranks` [prg, user] of the `layers` in turn, and share a total power of 1 equally; the rest are zero.
    `gains` [prg, user] is the SNR that one layer would have with all the power, as far as the gNB can tell. Only
    reports of the `whole_covariance` say how strong the modes beyond a user's rank are.
    """
    modes, ranks = np.ascontiguousarray(modes, np.complex64), np.ascontiguousarray(ranks)
    scales, precoders = _scales(modes, gains, ranks), np.zeros((len(modes), layers, modes.shape[-1]), np.complex64)
    if not is_users_own(kind):
        _built_in(_RZF if kind == "slnr" and not whole_covariance else _KINDS[kind], modes, scales, ranks, precoders)
        return precoders
    # PRGs are precoded together if they have as many users and the same highest rank, so none depends on another.
    order, shapes = np.argsort(ranks == 0, axis=1, kind="stable"), np.c_[(ranks > 0).sum(axis=1), ranks.max(axis=1)]
    for users, highest in np.unique(shapes[ranks.any(axis=1)], axis=0):
        some = np.flatnonzero((shapes == (users, highest)).all(axis=1))
        at = some[:, None], order[some, :users]
        scaled = modes[*at, : None if whole_covariance else highest] * scales[at][..., None, None].astype(np.float32)
        prg, layer = np.nonzero(np.arange(layers) < ranks[at].sum(axis=1)[:, None])
        precoders[some[prg], layer] = own_precoders(kind, scaled, ranks[at])[np.arange(highest) < ranks[at][..., None]]
    return precoders


def precode_without_cqi(modes: np.ndarray, sinr_db: np.ndarray, link: LinkSettings) -> np.ndarray:
    """Precoders [cell, prg, layer, port] for `modes` [user, prg, mode, port], with all users served at `link.rank`.

    Each run of `link.users` is a cell. The regulariser assumes the full array gain over each user's `sinr_db` [user].
    """
    _, prgs, count, ports = modes.shape
    modes = modes.reshape(-1, link.users, prgs, count, ports).swapaxes(1, 2).reshape(-1, link.users, count, ports)
    gains = np.repeat(ports * 10 ** (sinr_db.reshape(-1, link.users) / 10), prgs, axis=0)
    precoders = precode(link.precoder, modes, gains, np.full(gains.shape, link.rank), link.users * link.rank)
    return precoders.reshape(-1, prgs, *precoders.shape[1:])


@subroutine
def _power(row: np.ndarray) -> float:
    total = 0.0
    for port in range(len(row)):
        total += squared_size(row[port])
    return total


@kernel
def _scales(modes: np.ndarray, gains: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The factors [prg, user] that give the modes that are served the mean power `gains`."""
    scales = np.empty(ranks.shape)
    for prg in range(len(ranks)):
        for user in range(ranks.shape[1]):
            mean = 0.0
            for mode in range(ranks[prg, user]):
                mean += _power(modes[prg, user, mode]) / ranks[prg, user]
            scales[prg, user] = np.sqrt(min(gains[prg, user], _MAX_GAIN) / max(mean, 1e-20))
    return scales


@kernel
def _built_in(kind: int, modes: np.ndarray, scales: np.ndarray, ranks: np.ndarray, precoders: np.ndarray) -> None:
    """Fills in `precode`'s result. With the users' modes as the rows of M, each layer is c·(MMᴴ + layers·I)⁻¹M.

    The row c picks one mode, or for SLNR a mix of the user's modes.
    """
    prgs, users, count, ports = modes.shape
    most = users * count
    rows, factor = np.empty((most, ports), np.complex128), np.empty((most, most), np.complex128)
    beam, weights = np.empty(ports, np.complex128), np.empty(most, np.complex128)
    one_mode_each = np.empty((count, count), np.complex128)
    for mode in range(count):
        for layer in range(count):
            one_mode_each[mode, layer] = mode == layer
    for prg in range(prgs):
        served = layers = highest = 0
        for rank in ranks[prg]:
            served, layers, highest = served + (rank > 0), layers + rank, max(highest, rank)
        inverts = served > 1 and kind != _RANDOM
        nulls_all_modes = inverts and kind == _SLNR and count > highest

        size = 0
        for user in range(users):
            for mode in range(count if nulls_all_modes and ranks[prg, user] else ranks[prg, user]):
                given = modes[prg, user, mode]
                scale = np.sqrt(_MAX_GAIN / max(_power(given), 1e-30)) if kind == _ZF else scales[prg, user]
                for port in range(ports):
                    rows[size, port] = complex(given[port].real * scale, given[port].imag * scale)
                for other in range(size + 1):
                    factor[size, other] = _inner(rows, size, other) if inverts else 0
                invert_row(factor, size, float(layers))
                size += 1

        first = sent = 0
        for rank in ranks[prg]:
            own = count if nulls_all_modes and rank else rank
            mixes = _slnr_mixes(factor, size, first, own) if own > rank else one_mode_each
            for layer in range(rank):
                _times_inverse(mixes, layer, first, own, factor, size, weights)
                _form_beam(weights, rows, size, beam)
                scale = 1 / np.sqrt(max(_power(beam), 1e-30) * layers)
                for port in range(ports):
                    precoders[prg, sent, port] = beam[port].conjugate() * scale
                sent += 1
            first += own


@subroutine
def _form_beam(weights: np.ndarray, rows: np.ndarray, size: int, beam: np.ndarray) -> None:
    for port in range(len(beam)):
        beam[port] = 0
    for row in range(size):
        weight = weights[row]
        for port in range(len(beam)):
            beam[port] += weight * rows[row, port]


@subroutine
def _inner(rows: np.ndarray, row: int, other: int) -> complex:
    total = 0j
    for port in range(rows.shape[1]):
        total += rows[row, port] * rows[other, port].conjugate()
    return total


@kernel
def _slnr_mixes(factor: np.ndarray, size: int, first: int, own: int) -> np.ndarray:
    """The generalised eigenvectors of signal against leakage and noise, best first, as conjugate mixes [mode, layer].

    They are the eigenvectors of the block of the inverse TᴴT that belongs to the `own` modes from row `first` on.
    """
    block = np.zeros((own, own), np.complex128)
    for row in range(first, size):
        entries = factor[row, first:]
        for i in range(min(own, row - first + 1)):
            for j in range(i + 1):
                block[i, j] += entries[i].conjugate() * entries[j]
    return np.linalg.eigh(block)[1]


@subroutine
def _times_inverse(
    mixes: np.ndarray, layer: int, first: int, own: int, factor: np.ndarray, size: int, weights: np.ndarray
) -> None:
    """Fills `weights` with c·TᴴT, where c is the conjugate of one of `mixes` in `own` places from `first`, else 0."""
    for column in range(size):
        weights[column] = 0
    for row in range(first, size):
        entry = 0j
        for mode in range(min(own, row - first + 1)):
            entry += mixes[mode, layer] * factor[row, first + mode]
        for column in range(row + 1):
            weights[column] += entry.conjugate() * factor[np.uintp(row), column]
