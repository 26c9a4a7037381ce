"""Runs the downlink to its end, and counts what each slot delivered.

A block's bits are spread evenly over its transmissions. So a slot counts the same whether a block begins or ends in it,
and any stretch of slots can be scored, whatever is in flight at its edges.
"""

from typing import NamedTuple

import numpy as np

from .downlink import Downlink


class Delivery(NamedTuple):
    """What each user got in each slot, [user, slot].

    `bits` are payload, and `shannon_bits` Shannon's limit on the same SINRs. `blocks` and `dropped` count all blocks
    and those never decoded, spread as the bits are. `first` and `first_lost` count first transmissions. `band` is the
    user's share of the resource blocks, and `layers` that times its rank.
    """

    bits: np.ndarray
    shannon_bits: np.ndarray
    blocks: np.ndarray
    dropped: np.ndarray
    first: np.ndarray
    first_lost: np.ndarray
    band: np.ndarray
    layers: np.ndarray


def deliver(downlink: Downlink) -> tuple[Delivery, np.ndarray]:
    """Serves every slot of the timeline, those of the warm-up included. Also gives the RIs, [user, report]."""
    slots, round_trip = downlink.timeline.snapshots.size, downlink.timeline.round_trip
    shares = downlink.gnb.band.shares
    state, rows, reported = downlink.first_state(), [], []
    for slot in range(slots):
        (grant, reception, ranks), state = downlink.step(state)
        in_flight = slot + round_trip >= slots
        end = downlink.receivers.likely_end(grant, reception) if in_flight else (grant.attempt, reception.decoded)
        sent = downlink.receivers.payload_bits(grant), shares @ (grant.ranks > 0), shares @ grant.ranks
        rows.append((grant.attempt, reception.decoded, *end, *sent, reception.shannon_bits))
        reported += [] if ranks is None else [ranks]

    count, decoded, total, delivered, payload, band, layers, shannon_bits = (
        np.stack(column, axis=-1).reshape(-1, slots) for column in zip(*rows, strict=True)
    )
    for slot in reversed(range(slots - round_trip)):
        again = count[:, slot + round_trip] > 1
        for outcome in (total, delivered):
            outcome[again, slot] = outcome[again, slot + round_trip]
    blocks, first = (count > 0) / np.maximum(total, 1), count == 1
    counts = blocks, blocks * ~delivered, first, first & ~decoded
    return Delivery(payload * blocks * delivered, shannon_bits, *counts, band, layers), np.stack(reported, axis=1)
