"""What the gNB knows of each user in each PRG, in one form for either kind of report.

*Modes* are [user, prg, mode, port]: rows M, strongest first, for which MᴴM is the user's covariance in that PRG as far
as the gNB knows it. Their scale means nothing.
"""

import numpy as np

from csiloop.components.core.arrays import adjoint, phasor, rms
from csiloop.components.precoders import orthonormal_layers, right_singular_vectors

from ...core.seeding import complex_normal, stream
from ..settings import SUBCARRIERS_PER_RB, LinkSettings

# This many adjacent subcarriers are averaged before a PRG's covariance is formed. The phase of a path within the
# cyclic prefix barely changes across them.
_AVERAGED_SUBCARRIERS = 4


def in_blocks(x: np.ndarray, width: int) -> np.ndarray:
    """[..., n] -> [..., block, width], with zeros after the end."""
    if missing := -x.shape[-1] % width:
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)])
    return x.reshape(*x.shape[:-1], -1, width)


def gnb_modes(csi: np.ndarray, subbands: np.ndarray | None, link: LinkSettings) -> np.ndarray:
    """The modes of a channel estimate [user, rx, port, subcarrier], or of precoders [user, layer, port, subband].

    Precoders come with `subbands` [subcarrier], the subband of each subcarrier.
    """
    if subbands is not None:
        return _precoder_modes(csi, subbands, link.prg_subcarriers(len(subbands)))
    width = link.prg_subcarriers(csi.shape[-1])
    # Paths within the prefix fill less than one mode per resource block and UE antenna.
    return _channel_modes(csi, width, csi.shape[1] * (1 + -(-width // SUBCARRIERS_PER_RB)))


def _channel_modes(channel: np.ndarray, width: int, count: int) -> np.ndarray:
    users, _, ports, _ = channel.shape
    channel = channel * (1 / rms(channel))
    if width >= SUBCARRIERS_PER_RB:
        # The mean delay is removed first. That changes no covariance, and stops a late channel from averaging to zero.
        slope = np.angle(np.vecdot(channel[..., :-1], channel[..., 1:]).sum(axis=(1, 2)))
        turn = phasor(-slope[:, None] * np.arange(_AVERAGED_SUBCARRIERS, dtype=np.float32))
        channel = (in_blocks(channel, _AVERAGED_SUBCARRIERS) @ turn[:, None, None, :, None])[..., 0]
        width = -(-width // _AVERAGED_SUBCARRIERS)
    rows = in_blocks(channel, width).transpose(0, 3, 1, 4, 2)
    rows = rows.reshape(users, rows.shape[1], -1, ports)
    if rows.shape[2] == 1:
        return rows
    strongest = slice(None, -count - 1, -1)
    if rows.shape[2] <= ports:
        return adjoint(np.linalg.eigh(rows @ adjoint(rows))[1][..., strongest]) @ rows
    powers, vectors = np.linalg.eigh(adjoint(rows) @ rows)
    return adjoint(vectors[..., strongest] * np.sqrt(np.maximum(powers[..., None, strongest], 0)))


def _precoder_modes(precoders: np.ndarray, subbands: np.ndarray, width: int) -> np.ndarray:
    # Every gNB can orthogonalise the layers, so all codecs get that gain alike.
    rows = orthonormal_layers(precoders).conj().transpose(0, 3, 1, 2)
    overlap = in_blocks(np.equal.outer(np.arange(rows.shape[1]), subbands), width).sum(axis=-1).T
    reach = (overlap > 0).sum(axis=1).max()
    if reach == 1:
        return rows[:, overlap.argmax(axis=1)]
    # A PRG that spans subbands takes, for each layer, the direction closest to all of its reports.
    spanned = np.argsort(-overlap, axis=1)[:, :reach]
    weights = np.sqrt(np.take_along_axis(overlap, spanned, axis=1), dtype=np.float32)
    weighted = (rows[:, spanned] * weights[:, :, None, None]).swapaxes(2, 3)
    return adjoint(np.linalg.qr(right_singular_vectors(weighted, 1)[..., 0].swapaxes(2, 3))[0])


def random_modes(like: np.ndarray, seed: int, user_ids: np.ndarray, snapshot: int) -> np.ndarray:
    """Isotropic modes with the shape of `like`, independent of the channel."""
    rngs = (stream(seed, "random precoder", user, snapshot) for user in user_ids)
    return np.stack([complex_normal(rng, like.shape[1:]) for rng in rngs])


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """[..., port] at unit norm. A zero row stays zero."""
    return rows * (1 / np.sqrt(np.maximum(np.vecdot(rows, rows).real[..., None], 1e-30)))
