"""What goes into the feedback loop, what passes along it, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..signals.beams import Beams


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


class Sounder(Estimates, Protocol):
    """Estimates, and the means to send a CSI-RS on a moving comb or through beams."""

    def comb_pilots(self, occasion: int) -> np.ndarray: ...
    def beamformed_pilots(self, beams: Beams) -> np.ndarray: ...


class BeamformedEstimates(NamedTuple):
    """The estimates of a CSI-RS that was sent through `beams`, which only the gNB knows."""

    pilots: np.ndarray
    noise_var: np.ndarray
    uplink_noise_var: np.ndarray
    beams: Beams
    ssb: None = None
    uplink: None = None


class LoopState(NamedTuple):
    """What each part remembers from earlier reports. Neither end sees the other's state.

    `nacks` are on their way from the gNB to the UE, and `held` is what the gNB falls back on if a report is lost.
    `beamforming` is what the gNB keeps of the SRS to form a user's ports, and `srs` what it keeps for the
    upsampler. `comb` is what the UE keeps of a moving comb, and `occasion` counts the CSI-RS so far.
    """

    predictor: Any = None
    ue: Any = None
    gnb: Any = None
    nacks: tuple[np.ndarray, ...] = ()
    held: "Decoded | None" = None
    beamforming: Any = None
    comb: Any = None
    srs: Any = None
    occasion: int = 0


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
    """A report as the gNB reads it. `values` is [user, interval, rx or layer, port, frequency].

    The intervals divide the time in which the report is used equally, and most codecs have one. `noise_var` [user] is
    the noise variance that the UE reported, plus the codec's distortion. `ssb` is [user, rx, ssb tone]. A codec that
    predicts also gives the channel at the time of the CSI-RS, `present` [user, rx, port, pilot]. With beamformed
    ports, `values` are precoders on the panel, and `port_weights` [user, layer, beamformed port, pilot] send the
    same layers through those ports.
    """

    values: np.ndarray
    noise_var: np.ndarray
    ssb: np.ndarray | None = None
    present: np.ndarray | None = None
    port_weights: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Knowledge:
    """What the gNB knows after one report, and the `bits` [user] that it took (NaN for a genie).

    `used` [user] is false where the gNB had to do without this report. `whole_band` upsamples one interval. That is
    done only when it is asked for, since the result is large.
    """

    report: Decoded
    bits: np.ndarray
    used: np.ndarray
    whole_band: Callable[[int], np.ndarray | None]

    @property
    def intervals(self) -> int:
        return self.report.values.shape[1]

    @property
    def decoded(self) -> np.ndarray:
        """The middle interval: the channel at the pilots, or precoders [user, layer, port, subband]."""
        return self.report.values[:, self.intervals // 2]

    @cached_property
    def channel(self) -> np.ndarray | None:
        """The middle interval's whole band [user, rx, port, subcarrier], or None if precoders were reported."""
        return self.whole_band(self.intervals // 2)

    @property
    def csi(self) -> np.ndarray:
        """What the gNB precodes from: the whole band if it has it, and else the reported precoders."""
        return self.decoded if self.channel is None else self.channel

    def csi_in(self, interval: int) -> np.ndarray:
        """`csi` for any interval. Only the middle one is kept."""
        channel = self.channel if interval == self.intervals // 2 else self.whole_band(interval)
        return self.report.values[:, interval] if channel is None else channel
