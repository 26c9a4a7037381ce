"""Shannon's rate through the true channel, with precoders built from what the gNB holds."""

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.chunks import chunk_slices

from ..settings import LinkSettings
from .mmse import ideal_sinrs
from .modes import gnb_modes, random_modes
from .precoding import precode_without_cqi
from .shannon import shannon_rate
from .true_channel import PrgChannel

_CHUNK_ENTRIES = 2**19


def spectral_efficiency(
    truth: np.ndarray,
    csi: np.ndarray,
    link: LinkSettings,
    subbands: np.ndarray | None = None,
    seed: int = 0,
    user_ids: np.ndarray | None = None,
    interference: np.ndarray | float = 0.0,
    csi_modes: np.ndarray | None = None,
    sinr_db: np.ndarray | None = None,
) -> np.ndarray:
    """bit/s/Hz, [user]: each user's rate times `link.users`, so that the mean is the cell's sum rate.

    `truth` is [user, rx, port, subcarrier] at unit mean power. `csi` is an estimate of it at any scale, or precoders
    [user, layer, port, subband] with `subbands` [subcarrier]. Each run of `link.users` users is served together, at
    `link.rank` layers each, and users left over score NaN. The UE has an ideal MMSE-IRC receiver. `seed` and
    `user_ids` decide the `random` precoder. `interference` [user] adds to the noise, per unit of transmit power.
    `csi_modes` are the `gnb_modes` of `csi`, if the caller keeps them across a sweep. `sinr_db` [user] replaces
    `link.snr_db`.
    """
    count, rx, ports, band = truth.shape
    if link.rank > min(rx, ports, csi.shape[1]):
        raise CsiloopError(f"link.rank {link.rank} needs as many UE antennas, ports and reported layers")
    sinr_db = np.full(count, link.snr_db) if sinr_db is None else sinr_db
    user_ids = np.arange(count) if user_ids is None else user_ids
    noise_vars = 10 ** (-sinr_db / 10) + interference
    rates = np.full(count, np.nan)
    served = count - count % link.users
    step = link.users * max(1, _CHUNK_ENTRIES // (link.users * truth[0].size))
    for some in chunk_slices(served, step):
        modes = gnb_modes(csi[some], subbands, link) if csi_modes is None else csi_modes[some]
        if link.precoder == "random":
            modes = random_modes(modes, seed, user_ids[some], 0)
        precoders = precode_without_cqi(modes, sinr_db[some], link)
        channel = PrgChannel(truth[some].reshape(-1, link.users, rx, ports, band), link.prg_subcarriers(band))
        layer_sinrs = ideal_sinrs(channel.through(precoders)[:, :band], link.rank, noise_vars[some])
        rates[some] = link.users * shannon_rate(layer_sinrs.astype(float)).sum(axis=2).mean(axis=-1).ravel()
    return rates
