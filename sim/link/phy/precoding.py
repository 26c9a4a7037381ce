"""Turns what the gNB knows of each user into one precoder per PRG.

Either kind of report first becomes *modes*, [user, prg, mode, port]: rows M, strongest first, for which MᴴM is the
user's covariance in that PRG as far as the gNB knows it. Their scale means nothing.
"""

from typing import Any

import numpy as np

from csiloop.components.core.arrays import adjoint, phasor, power, rms
from csiloop.components.precoders import orthonormal_layers, right_singular_vectors

from ...core.seeding import complex_normal, stream
from ..settings import SUBCARRIERS_PER_RB, LinkSettings, is_users_own
from .own_precoder import own_precoders

# This many adjacent subcarriers are averaged before a PRG's covariance is formed. The phase of a path within the
# cyclic prefix barely changes across them.
_AVERAGED_SUBCARRIERS = 4
# Zero forcing is regularised as for this SNR, so that identical reports give a finite precoder.
_MAX_GAIN = 1e6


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


def scale_modes(modes: np.ndarray, ranks: np.ndarray, gains: np.ndarray | float) -> np.ndarray:
    """Modes [..., prg, mode, port] whose first `ranks` [...] have the mean power `gains` [..., prg].

    A gain is the SNR that one layer would have with all the power, as far as the gNB can tell.
    """
    used = np.arange(modes.shape[-2]) < ranks[..., None, None]
    mean = (np.vecdot(modes, modes).real * used).sum(axis=-1) / ranks[..., None]
    return modes * np.sqrt(np.minimum(gains, _MAX_GAIN) / np.maximum(mean, 1e-20)).astype(np.float32)[..., None, None]


def precode(kind: Any, modes: np.ndarray, ranks: np.ndarray, layers: int) -> np.ndarray:
    """Precoders [group, prg, user, layer, port] for scaled `modes` [group, user, prg, mode, port].

    Each user sends `ranks` [group, user] of its `layers`. They share a total power of 1 equally; the rest are zero.
    """
    groups, users, prgs, _, ports = modes.shape
    if is_users_own(kind):
        by_prg = modes.swapaxes(1, 2).reshape(groups * prgs, users, -1, ports)
        return own_precoders(kind, by_prg, np.repeat(ranks, prgs, axis=0)).reshape(groups, prgs, users, layers, ports)
    active = (np.arange(layers) < ranks[..., None])[:, None, :, :, None]
    total = ranks.sum(axis=1)[:, None, None, None]
    rows = modes.swapaxes(1, 2)
    by_covariance = kind == "slnr" and users > 1 and rows.shape[3] > layers
    rows = rows * active[..., :1, :] if by_covariance else rows[..., :layers, :] * active
    if users > 1 and kind != "random":
        count = rows.shape[3]
        rows = (unit_rows(rows) * _MAX_GAIN**0.5 if kind == "zf" else rows).reshape(groups, prgs, -1, ports)
        rows = rows.astype(np.complex128)
        inverse = np.linalg.inv(rows @ adjoint(rows) + total * np.eye(users * count))
        if by_covariance:
            # The generalised eigenvectors of signal against leakage and noise, found among the users' modes.
            own = np.einsum("gpuaub->gpuab", inverse.reshape(groups, prgs, users, count, users, count))
            mix = adjoint(np.linalg.eigh(own)[1][..., :layers])
            inverse = (mix @ inverse.reshape(groups, prgs, users, count, -1)).reshape(groups, prgs, users * layers, -1)
        rows = (inverse @ rows).reshape(groups, prgs, users, layers, ports).astype(np.complex64)
    return unit_rows(rows).conj() * (active / np.sqrt(total[..., None])).astype(np.float32)


def precode_without_cqi(modes: np.ndarray, sinr_db: np.ndarray, link: LinkSettings) -> np.ndarray:
    """`precode` for `modes` [user, prg, mode, port], with each run of `link.users` served at `link.rank`.

    The regulariser assumes the full array gain over each user's `sinr_db` [user].
    """
    modes = modes.reshape(-1, link.users, *modes.shape[1:])
    ranks, gains = np.full(modes.shape[:2], link.rank), modes.shape[-1] * 10 ** (sinr_db / 10)
    return precode(link.precoder, scale_modes(modes, ranks, gains.reshape(*ranks.shape, 1)), ranks, link.rank)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """[..., port] at unit norm. A zero row stays zero."""
    return rows * (1 / np.sqrt(np.maximum(power(rows).sum(axis=-1, keepdims=True), 1e-30)))


class PrgChannel:
    """True channels [group, user, slot, rx, port, tone], laid out once so that any precoder is one product."""

    def __init__(self, channel: np.ndarray, width: int) -> None:
        self.tones = channel.shape[-1]
        self._blocks = np.ascontiguousarray(in_blocks(channel, width).transpose(0, 5, 4, 1, 2, 3, 6))

    def through(self, precoders: np.ndarray) -> np.ndarray:
        """Precoders [group, prg, sender, layer, port] -> what arrives, [group, user, rx, sender, layer, slot, tone]."""
        groups, prgs, ports, *inner = self._blocks.shape
        product = precoders.reshape(groups, prgs, -1, ports) @ self._blocks.reshape(groups, prgs, ports, -1)
        arrived = product.reshape(*precoders.shape[:4], *inner).transpose(0, 4, 6, 2, 3, 5, 1, 7)
        return arrived.reshape(*arrived.shape[:6], -1)[..., : self.tones]
