"""What goes into the feedback loop, what passes along it, and what comes out."""

from typing import Any, NamedTuple, Protocol

import numpy as np


class Estimates(Protocol):
    """The part of a `Sounding` that the UE and the gNB have measured. The loop reads nothing else."""

    @property
    def pilots(self) -> np.ndarray: ...
    @property
    def noise_var(self) -> np.ndarray: ...
    @property
    def ssb(self) -> np.ndarray | None: ...
    @property
    def uplink(self) -> np.ndarray | None: ...
    @property
    def uplink_noise_var(self) -> np.ndarray: ...


class LoopState(NamedTuple):
    """What each end remembers from earlier reports. Neither sees the other's."""

    ue: Any = None
    gnb: Any = None


class Report(NamedTuple):
    """All that the UE sends. `bits` [user] is its length.

    `payload` [user, bit] is the codec's. The `perfect` codec's payload stays an array of floats, since packing it
    would change nothing and take eight times the memory. `noise_code` [user] and `ssb` [user, rx, ssb tone] are
    for the upsampler, and are None if it does not read them.
    """

    payload: np.ndarray
    noise_code: np.ndarray | None
    ssb: np.ndarray | None
    bits: np.ndarray


class Decoded(NamedTuple):
    """A report as the gNB reads it: `values` [user, rx or layer, port, frequency] and `ssb` [user, rx, ssb tone].

    `noise_var` [user] is the noise variance that the UE reported, plus the codec's distortion.
    """

    values: np.ndarray
    noise_var: np.ndarray | float
    ssb: np.ndarray | None


class Knowledge(NamedTuple):
    """What the gNB knows after one report, and the `bits` [user] that it took (NaN for a genie).

    `decoded` is the report: the channel at the pilots, or precoders [user, layer, port, subband]. `channel`
    [user, rx, port, subcarrier] is the whole band, and None if precoders were reported.
    """

    channel: np.ndarray | None
    decoded: np.ndarray
    bits: np.ndarray

    @property
    def csi(self) -> np.ndarray:
        """What the gNB precodes from: the whole band if it has it, and else the reported precoders."""
        return self.decoded if self.channel is None else self.channel
