"""Lost reports, and how the two ends of a codec with memory get back in step.

The gNB answers a lost report with a NACK, which takes a round trip to reach the UE. The reports that the UE sends
meanwhile build on the lost one, so the gNB does without them too. When the NACK arrives, the UE goes back to the state
that the gNB has.
"""

from typing import Any, NamedTuple

import numpy as np

from csiloop.components import CsiloopError

from ..core.seeding import stream


class Delivery(NamedTuple):
    """For one report, [user]: whether the gNB can use it, and whether a NACK reached the UE before it was made."""

    used: np.ndarray
    nacked: np.ndarray


def draw_arrivals(seed: int, user_ids: np.ndarray, snapshot: int, lost_share: float) -> np.ndarray:
    """Whether each user's report arrives, [user]. Every chain loses the same ones, and a larger share loses more."""
    return np.array([stream(seed, "lost reports", user, snapshot).random() >= lost_share for user in user_ids], bool)


def deliver(
    arrived: np.ndarray, nacks: tuple[np.ndarray, ...], round_trip: int
) -> tuple[Delivery, tuple[np.ndarray, ...]]:
    """One report's fate, and the NACKs [user] that are then on their way, oldest first.

    A NACK takes `round_trip` reports.
    """
    none = np.zeros_like(arrived)
    nacked, *on_the_way = nacks or (none,) * round_trip
    in_step = ~np.any([none, *on_the_way], axis=0)
    return Delivery(arrived & in_step, nacked), (*on_the_way, ~arrived & in_step)


def by_user(chosen: np.ndarray, ours: Any, others: Any) -> Any:
    """A state, or an array, that is `ours` for the `chosen` [user] and `others` for the rest."""
    from keras import tree

    def mix(our: Any, other: Any) -> Any:
        if isinstance(our, np.ndarray) and our.shape == np.shape(other) and our.shape[:1] == chosen.shape:
            return np.where(chosen.reshape(-1, *[1] * (our.ndim - 1)), our, other)
        if our is other or (np.ndim(our) == np.ndim(other) == 0 and our == other):
            return our
        raise ValueError

    try:
        return tree.map_structure(mix, ours, others)
    except (ValueError, TypeError) as error:
        raise CsiloopError(
            "with lost reports, a codec's state must hold only arrays [batch, ...] that keep their shapes"
        ) from error
