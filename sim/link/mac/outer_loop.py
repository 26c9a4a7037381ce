"""Link adaptation: the MCS from the expected SINR plus an offset that ACKs raise and NACKs lower."""

import numpy as np

from csiloop.components.core.compiled import compiled

_STEP_DOWN_DB = 0.5
_MAX_OFFSET_DB = 30.0
# The loop settles over this many transmissions, and as many are then counted. That is enough for the offset to climb
# from 0 to its maximum at a 10 % target.
TRANSMISSIONS = 600


@compiled()
def choose_mcs(margins_db: np.ndarray, offset_db: float) -> int:
    """The highest MCS whose margin plus the offset is positive, or 0. A margin is expected less needed SINR, [mcs]."""
    mcs = len(margins_db) - 1
    while mcs > 0 and margins_db[mcs] + offset_db < 0:
        mcs -= 1
    return mcs


@compiled()
def next_offset(offset_db: float, acknowledged: bool, target_bler: float) -> float:
    """The offset after an ACK or a NACK. Steps up and down balance when `target_bler` of the blocks are lost."""
    step_db = _STEP_DOWN_DB * target_bler / (1 - target_bler) if acknowledged else -_STEP_DOWN_DB
    return min(max(offset_db + step_db, -_MAX_OFFSET_DB), _MAX_OFFSET_DB)


@compiled()
def settled_choices(
    margins_db: np.ndarray, blers: np.ndarray, draws: np.ndarray, target_bler: float
) -> tuple[np.ndarray, float]:
    """Replays one user's slots until its outer loop has settled, and then again to count.

    `margins_db` is [report, mcs], `blers` [report, slot, mcs] and `draws` uniform numbers that decide the ACKs. Returns
    how often each MCS is then chosen, [report, slot, mcs], and the final offset.
    """
    reports, slots, _ = blers.shape
    passes = -(-TRANSMISSIONS // (reports * slots))
    shares, offset_db, sent = np.zeros(blers.shape), 0.0, 0
    for replay in range(2 * passes):
        for report in range(reports):
            for slot in range(slots):
                mcs = choose_mcs(margins_db[report], offset_db)
                acknowledged = draws[sent % len(draws)] >= blers[report, slot, mcs]
                offset_db = next_offset(offset_db, acknowledged, target_bler)
                sent += 1
                if replay >= passes:
                    shares[report, slot, mcs] += 1 / passes
    return shares, offset_db
