"""The downlink at a fixed MCS and rank, with all users of a cell served in every slot."""

import numpy as np

from ...core.seeding import stream
from ..settings import LinkSettings
from .pdsch import send_slot
from .precoding import precode_without_cqi
from .true_channel import TrueChannel


def lost_blocks(
    true_channel: TrueChannel, modes: np.ndarray, sinr_db: np.ndarray, link: LinkSettings, seed: int
) -> np.ndarray:
    """How many of its blocks, one in each scored slot, each user loses, [user].

    `modes` is [user, report, slot or 1, prg, mode, port], and `sinr_db` [user].
    """
    timeline, (cells, users) = true_channel.timeline, true_channel.user_ids.shape
    rngs = [[stream(seed, "pdsch", user_id) for user_id in cell] for cell in true_channel.user_ids]
    lost, ranks = np.zeros((cells, users)), np.full(users, link.rank)
    for slot in range(timeline.warm_up, timeline.snapshots.size):
        report, age = divmod(slot, timeline.use.slots)
        if age < modes.shape[2]:
            precoders = precode_without_cqi(modes[:, report, age], sinr_db, link)
            noise_vars = true_channel.noise_vars(precoders, sinr_db)
        for cell in range(cells):
            arrived = true_channel.on_all_subcarriers(slot, cell * users + np.arange(users), precoders[cell])
            lost[cell] += ~send_slot(arrived, ranks, [link.mcs] * users, noise_vars[cell], link, rngs[cell])
    return lost.ravel()
