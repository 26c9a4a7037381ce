"""A slot's schedule on the air: its precoders, and the SINRs that they give through the true channel."""

import numpy as np

from ..phy.pdsch import TONE_STEP, slot_sinrs
from ..phy.precoding import precode, scale_modes
from ..phy.true_channel import TrueChannel
from ..settings import DMRS_PORTS, SUBCARRIERS_PER_RB, LinkSettings
from .band import Band


def slot_precoders(
    modes: np.ndarray, gains: np.ndarray, ranks: np.ndarray, link: LinkSettings, whole_covariance: bool
) -> np.ndarray:
    """The layers of the users served, one user after the other, [n, DM-RS port, port], in `n` PRGs.

    `modes` is [n, user, mode, port]. `gains` and `ranks` are [n, user], and a user that is not served has rank 0. Only
    reports of the `whole_covariance` say how strong the modes beyond a user's rank are.
    """
    precoders = np.zeros((len(modes), DMRS_PORTS, modes.shape[-1]), np.complex64)
    order = np.argsort(ranks == 0, axis=1, kind="stable")
    # PRGs are precoded together if they have as many users and the same highest rank, so none depends on another.
    shapes = np.count_nonzero(ranks, axis=1) * DMRS_PORTS + ranks.max(axis=1)
    for shape in np.unique(shapes[shapes > 0]).tolist():
        (count, layers), some = divmod(shape, DMRS_PORTS), np.flatnonzero(shapes == shape)
        at = some[:, None], order[some, :count]
        scaled = scale_modes(modes[*at, None, : None if whole_covariance else layers], ranks[at], gains[*at, None])
        active = np.arange(layers) < ranks[at][..., None]
        prg, column = np.nonzero(np.arange(DMRS_PORTS) < ranks[at].sum(axis=1)[:, None])
        precoders[some[prg], column] = precode(link.precoder, scaled, ranks[at], layers)[:, 0][active]
    return precoders


def table_sinrs(
    true_channel: TrueChannel,
    slot: int,
    precoders: np.ndarray,
    ranks: np.ndarray,
    noise_vars: np.ndarray,
    band: Band,
    link: LinkSettings,
) -> np.ndarray:
    """The SINRs of each user's block, [cell, user, layer, table tone]. They are NaN where it is not sent.

    `precoders` is [cell, prg, layer, port], `ranks` [cell, subband, user] and `noise_vars` [cell, user].
    """
    cells, _, users = ranks.shape
    sinrs = np.full((cells, users, link.rank, band.subcarriers // TONE_STEP), np.nan, np.float32)
    if band.prg_width == 1 and not band.table_tones_only:
        precoders = precoders[:, TONE_STEP // 2 :: TONE_STEP]
    prg_tones = -(-band.prg_width // TONE_STEP)
    firsts, totals = ranks.cumsum(axis=2) - ranks, ranks.sum(axis=2)
    # An unused layer stands for those that a user or its neighbours lack.
    precoders = np.concatenate([precoders[:, :, : totals.max()], np.zeros_like(precoders[:, :, :1])], axis=2)
    for blocks in set(band.resource_blocks.tolist()):
        cell, subband, user = np.nonzero(ranks * (band.resource_blocks == blocks)[:, None])
        if not len(cell):
            continue
        rank, first = ranks[cell, subband, user, None], firsts[cell, subband, user, None]
        # Each user's own layers come first, and then the others of its subband.
        beside = totals[cell, subband, None] - rank
        own, others = np.arange(rank.max()), np.arange(max(1, beside.max()))
        own_columns = np.where(own < rank, first + own, -1)
        columns = np.hstack([own_columns, np.where(others < beside, others + rank * (others >= first), -1)])
        count = blocks * SUBCARRIERS_PER_RB // TONE_STEP
        tones = subband[:, None] * (band.subband_width // TONE_STEP) + np.arange(count)
        prgs = tones[:, ::prg_tones] // prg_tones
        sent = precoders[cell[:, None, None], prgs[..., None], columns[:, None]]
        arrived = true_channel.on_table_tones(slot, cell * users + user, prgs, sent)[..., :count]
        found = slot_sinrs(arrived[:, : len(own)], arrived[:, len(own) :], noise_vars[cell, user], link)
        found[own_columns.T < 0] = np.nan
        sinrs[cell[:, None], user[:, None], : len(own), tones] = found.transpose(1, 2, 0)
    return sinrs
