"""A codec's two ends, as stages that also cope with lost reports."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .lost_reports import by_user

if TYPE_CHECKING:
    from csiloop.components import Codec


class UeState(NamedTuple):
    """The codec's state at the UE, and the states that it had before each report that may yet be NACKed."""

    codec: Any
    earlier: tuple[Any, ...]


@dataclass(frozen=True)
class Encoder:
    """The UE's end. A NACK takes `round_trip` reports, and 0 means that none will come.

    `options` go to the codec's `encode_step`.
    """

    codec: "Codec"
    round_trip: int = 0

    def __call__(
        self,
        values: np.ndarray,
        state: UeState | None,
        noise_var: np.ndarray,
        nacked: np.ndarray | None,
        **options: Any,
    ) -> tuple[np.ndarray, UeState | None]:
        """[user, stream, port, frequency] -> the payload [user, bit], and the next state."""
        before, earlier = state or (None, ())
        if nacked is not None and nacked.any():
            before = by_user(nacked, self.codec.rewind(before, earlier[0], self.round_trip), before)
        payload, after = self.codec.encode_step(values, before, noise_var, **options)
        earlier = (*earlier, before)[-self.round_trip :] if self.round_trip else ()
        return payload, None if after is None else UeState(after, earlier)


class Held(NamedTuple):
    """The gNB's `values` [user, interval, stream, port, frequency].

    A codec that predicts also has the `present` channel and its `distortion` [user], which both need its state.
    """

    values: np.ndarray
    present: np.ndarray | None = None
    distortion: np.ndarray | None = None


@dataclass(frozen=True)
class Decoder:
    """The gNB's end. A codec that predicts gives one interval for each of `times`, in report periods."""

    codec: "Codec"
    times: tuple[float, ...] = ()

    def __call__(
        self, payload: np.ndarray, state: Any, used: np.ndarray | None, uplink: np.ndarray | None
    ) -> tuple[Held, Any]:
        """Decodes the payload. Where it is not `used` [user], the state goes on without it."""
        codec: Any = self.codec
        values, after = codec.decode_step(payload, state, uplink)
        if used is not None and not used.all() and codec.has_memory:
            coasted, missed = codec.miss_step(state)
            after = by_user(used, after, missed)
            values = by_user(used, values, coasted) if codec.predicts else values
        if not codec.predicts:
            return Held(split_intervals(values, codec.intervals)), after
        present, *later = (values if time == codec.ahead else codec.at(after, time) for time in (0, *self.times))
        return Held(np.stack(later, axis=1), present, codec.distortion(payload, after)), after


def join_intervals(values: np.ndarray) -> np.ndarray:
    """[user, interval, stream, port, frequency] -> [user, stream, port, interval · frequency], as codecs take them."""
    return np.moveaxis(values, 1, 3).reshape(len(values), *values.shape[2:4], -1)


def split_intervals(values: np.ndarray, intervals: int) -> np.ndarray:
    """The reverse of `join_intervals`."""
    return np.moveaxis(values.reshape(*values.shape[:3], intervals, -1), 3, 1)
