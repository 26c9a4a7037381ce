"""Eigenvector precoders per subband."""

import numpy as np

from .core.arrays import adjoint, rms
from .core.errors import CsiloopError


def subband_precoders(
    channel: np.ndarray, subbands: np.ndarray, rank: int = 1, average: str = "covariance"
) -> np.ndarray:
    """The `rank` strongest eigenvectors of HᴴH: [batch, rx, port, frequency] -> [batch, layer, port, subband].

    `subbands` [frequency] numbers each frequency's subband from 0. 3GPP averages the "covariance" over a subband;
    the PCA paper averages the "channel".
    """
    batch, rx, ports, _ = channel.shape
    if not 1 <= rank <= min(rx, ports):
        raise CsiloopError(f"rank {rank} needs at least {rank} UE antennas and ports, not {rx} and {ports}")
    members = [np.flatnonzero(subbands == subband) for subband in range(subbands.max() + 1)]
    if not all(map(len, members)):
        raise CsiloopError("a subband holds no pilot; use wider subbands or denser pilots")
    channel = channel * (1 / rms(channel))
    rows = np.zeros((batch, len(members), max(map(len, members)), rx, ports), np.complex64)
    for subband, frequencies in enumerate(members):
        rows[:, subband, : len(frequencies)] = np.moveaxis(channel[..., frequencies], -1, 1)
    stacked = rows.sum(axis=2) if average == "channel" else rows.reshape(batch, len(members), -1, ports)
    return np.moveaxis(right_singular_vectors(stacked, rank), 1, -1).swapaxes(1, 2)


def orthonormal_layers(precoders: np.ndarray) -> np.ndarray:
    """The nearest orthonormal precoders, [batch, layer, port, subband]."""
    left, _, right = np.linalg.svd(precoders.transpose(0, 3, 1, 2), full_matrices=False)
    return (left @ right).transpose(0, 2, 3, 1)


def right_singular_vectors(rows: np.ndarray, count: int) -> np.ndarray:
    """The strongest `count`, from the smaller Gram matrix: [..., row, column] -> [..., column, count]."""
    if rows.shape[-2] >= rows.shape[-1]:
        return np.linalg.eigh(adjoint(rows) @ rows)[1][..., : -count - 1 : -1]
    left = np.linalg.eigh(rows @ adjoint(rows))[1][..., : -count - 1 : -1]
    # QR gives orthonormal columns even where the rank falls short.
    return np.linalg.qr(adjoint(rows) @ left)[0]
