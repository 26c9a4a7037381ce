"""The downlink at a fixed MCS and rank, with all users of a group served in every slot."""

import numpy as np

from ...core.seeding import stream
from ..settings import LinkSettings
from .pdsch import send_slot
from .precoding import precode, scale_modes
from .true_channel import TrueChannel


def lost_blocks(true_channel: TrueChannel, modes: np.ndarray, link: LinkSettings, seed: int) -> np.ndarray:
    """How many of its blocks, one a slot, each user loses, [user]. `modes` is [user, report, prg, mode, port]."""
    (groups, users), (_, reports, *inner, ports) = true_channel.user_ids.shape, modes.shape
    modes = modes.reshape(groups, users, reports, *inner, ports).swapaxes(1, 2).reshape(-1, users, *inner, ports)
    ranks = np.full(modes.shape[:2], link.rank)
    # A fixed MCS needs no CQI, so the regulariser assumes the full array gain for everyone.
    precoders = precode(link.precoder, scale_modes(modes, ranks, ports * 10 ** (link.snr_db / 10)), ranks, link.rank)
    precoders = precoders.reshape(groups, reports, *precoders.shape[1:])
    noise_vars, lost = true_channel.noise_vars(precoders, link.snr_db), np.zeros((groups, users))
    for group, user_ids in enumerate(true_channel.user_ids):
        rngs = [stream(seed, "pdsch", user_id) for user_id in user_ids]
        for report in range(reports):
            for arrived in true_channel.on_all_subcarriers(precoders, group, report):
                lost[group] += ~send_slot(arrived, ranks[0], [link.mcs] * users, noise_vars[group, report], link, rngs)
    return lost.ravel()
