"""The MMSE-IRC receiver. It whitens the interference and noise, and then inverts I + HᴴH of the whitened channel."""

from typing import NamedTuple

import numpy as np

from ..kernels import inverse_diagonal, invert_row, kernel, subroutine


class Estimation(NamedTuple):
    """What the UEs know of their channel and interference.

    A UE takes the interference to be its mean over `window` tones, and adds `noise_vars` [cell, subband, user]. It
    keeps `amplitudes` [cell, subband, layer] of its own layers.
    """

    window: int
    noise_vars: np.ndarray
    amplitudes: np.ndarray


def scheduled_sinrs(
    arrived: np.ndarray, ranks: np.ndarray, edges: np.ndarray, estimation: Estimation, most_layers: int
) -> np.ndarray:
    """The SINRs [cell, user, layer, tone] of users with up to `most_layers`. They are NaN where nothing is sent.

    `arrived` [cell, tone, user, rx, layer] is the channel times the precoders. In the subbands between the tones
    `edges`, the users take `ranks` [cell, subband, user] of the layers in turn.
    """
    cells, _, users, rx, _ = arrived.shape
    assert most_layers <= rx, "a UE needs an antenna for each layer"
    sinrs = np.full((cells, users, most_layers, edges[-1]), np.nan, np.float32)
    # A tuple's length is part of its type, so the kernel is compiled with its loops over the antennas unrolled.
    _fill_sinrs((0,) * rx, np.ascontiguousarray(arrived), ranks, edges, estimation, sinrs)
    return sinrs


@kernel
def _fill_sinrs(
    antennas: tuple[int, ...],
    arrived: np.ndarray,
    ranks: np.ndarray,
    edges: np.ndarray,
    estimation: Estimation,
    sinrs: np.ndarray,
) -> None:
    (cells, subbands, users), rx, (window, noise_vars, amplitudes) = ranks.shape, len(antennas), estimation
    whitener, whitened = np.empty((rx, rx), np.complex128), np.empty((rx, rx), np.complex128)
    factor = np.empty((rx, rx), np.complex128)
    for cell in range(cells):
        for subband in range(subbands):
            layers = first = 0
            for user in range(users):
                layers += ranks[cell, subband, user]
            for user in range(users):
                rank, end = min(ranks[cell, subband, user], rx), edges[subband + 1]
                start = edges[subband] if rank > 0 else end
                while start < end:
                    stop = min(start + window, end) if layers > rank else end
                    for i in range(rx):
                        for j in range(i + 1):
                            whitener[i, j] = 0
                    for tone in range(start, stop):
                        for other in range(layers - rank):
                            _add_interferer(arrived[cell, tone, user], rx, other + rank * (other >= first), whitener)
                    for i in range(rx):
                        for j in range(i + 1):
                            whitener[i, j] *= 1 / (stop - start)
                        invert_row(whitener, i, noise_vars[cell, subband, user])
                    for tone in range(start, stop):
                        heard = arrived[cell, tone, user]
                        for layer in range(rank):
                            amplitude = amplitudes[cell, subband, first + layer]
                            _add_layer(heard, rx, first + layer, amplitude, whitener, layer, whitened, factor)
                        for layer in range(rank):
                            sinrs[cell, user, layer, tone] = _sinr(factor, rank, layer)
                    start = stop
                first += rank


def ideal_sinrs(arrived: np.ndarray, rank: int, noise_vars: np.ndarray) -> np.ndarray:
    """The SINRs [cell, user, layer, tone] of UEs that know their channel and interference, all served at `rank`.

    `arrived` is [cell, tone, user, rx, layer], and `noise_vars` [cell, user].
    """
    cells, tones, users, _, layers = arrived.shape
    exact = Estimation(1, noise_vars.reshape(cells, 1, users), np.ones((cells, 1, layers)))
    return scheduled_sinrs(arrived, np.full((cells, 1, users), rank), np.array([0, tones]), exact, rank)


@kernel
def lone_sinrs(gains: np.ndarray, snrs: np.ndarray) -> np.ndarray:
    """The SINRs [user, tone, layer] in white noise, for HᴴH `gains` [layer, layer, user, tone] times `snrs` [user]."""
    rank, _, users, tones = gains.shape
    sinrs, factor = np.empty((users, tones, rank), np.float32), np.empty((rank, rank), np.complex128)
    for user in range(users):
        for tone in range(tones):
            for i in range(rank):
                for j in range(i + 1):
                    factor[i, j] = gains[i, j, user, tone] * snrs[user]
                invert_row(factor, i, 1.0)
            for layer in range(rank):
                sinrs[user, tone, layer] = _sinr(factor, rank, layer)
    return sinrs


@kernel
def equalizer(channel: np.ndarray, interference: np.ndarray, noise_vars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights [tone, layer, rx] that give unbiased symbols, and their SINRs [tone, layer].

    `channel` is [tone, rx, layer], the covariance of the `interference` [tone, rx, rx], and `noise_vars` [tone].
    """
    tones, rx, rank = channel.shape
    weights, sinrs = np.zeros((tones, rank, rx), np.complex64), np.empty((tones, rank), np.float32)
    whitener, factor = np.empty((rx, rx), np.complex128), np.empty((rank, rank), np.complex128)
    whitened = np.empty((rank, rx), np.complex128)
    for tone in range(tones):
        for i in range(rx):
            for j in range(i + 1):
                whitener[i, j] = interference[tone, i, j]
            invert_row(whitener, i, noise_vars[tone])
        for layer in range(rank):
            _add_layer(channel[tone], rx, layer, 1.0, whitener, layer, whitened, factor)
        for layer in range(rank):
            sinr = sinrs[tone, layer] = max(_sinr(factor, rank, layer), 1e-6)
            for other in range(rank):
                error = 0j
                for row in range(max(layer, other), rank):
                    error += factor[row, layer].conjugate() * factor[row, other]
                for i in range(rx):
                    weight = (1 + 1 / sinr) * error * whitened[other, i].conjugate()
                    for j in range(i + 1):
                        weights[tone, layer, j] += weight * whitener[i, j]
    return weights, sinrs


@subroutine
def _add_interferer(heard: np.ndarray, rx: int, column: int, covariance: np.ndarray) -> None:
    """Adds the outer product of a `column` of `heard` [rx, column] to the lower triangle of `covariance`."""
    for i in range(rx):
        for j in range(i + 1):
            covariance[i, j] += np.complex128(heard[i, column]) * heard[j, column].conjugate()


@subroutine
def _add_layer(
    heard: np.ndarray,
    rx: int,
    column: int,
    amplitude: float,
    whitener: np.ndarray,
    layer: int,
    whitened: np.ndarray,
    factor: np.ndarray,
) -> None:
    """Makes a `column` of `heard` [rx, column] the next `layer` of `whitened` [layer, rx], which is Hᵀ.

    Also adds its row to the `factor` T of the errors' covariance, TᴴT = (I + HᴴH)⁻¹.
    """
    for i in range(rx):
        total = 0j
        for j in range(i + 1):
            total += whitener[i, j] * heard[j, column]
        whitened[layer, i] = total * amplitude
    for other in range(layer + 1):
        total = 0j
        for i in range(rx):
            total += whitened[layer, i].conjugate() * whitened[other, i]
        factor[layer, other] = total
    invert_row(factor, layer, 1.0)


@subroutine
def _sinr(factor: np.ndarray, rank: int, layer: int) -> float:
    return max(1 / inverse_diagonal(factor, rank, layer) - 1, 0.0)
