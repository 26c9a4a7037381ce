"""The adaptive downlink, slot by slot: the UEs report, the gNB decides, and the UEs decode and answer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..phy.true_channel import TrueChannel
from ..settings import LinkSettings
from .cqi import choose_rank, measure_cqis, power_offsets_db, reported_gains_db
from .gnb import Gnb, GnbState, Grant
from .harq import Receivers, Reception
from .held_csi import Report


class Feedback(NamedTuple):
    """All that a chain gives the downlink.

    For ranks 1, 2 and so on: the gNB's `modes` [user, report, slot or 1, prg, mode, port], and the UE's
    `assumed_gains` [layer, layer, user, report, pilot]. Reports of the channel have one array of modes for all ranks.
    `arrived` is [user, report], and `pilot_tones` [pilot] the subcarrier of each pilot.
    """

    modes: Sequence[np.ndarray]
    assumed_gains: Sequence[np.ndarray]
    arrived: np.ndarray
    pilot_tones: np.ndarray
    of_channel: bool


class DownlinkState(NamedTuple):
    """`reports` are the RIs [user] and the CQIs' gains [user, subband] on their way to the gNB, and `answers` the
    slots whose ACKs are. Both have the oldest first."""

    gnb: GnbState
    reports: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    answers: tuple[Reception, ...] = ()


class Slot(NamedTuple):
    """What happened in one slot. `reported_ranks` [user] are those of the report that was due, if one was."""

    grant: Grant
    reception: Reception
    reported_ranks: np.ndarray | None


class Downlink:
    """Serves the cells of `true_channel`, whose users have `sinr_db` [user] before beamforming."""

    def __init__(
        self, true_channel: TrueChannel, feedback: Feedback, sinr_db: np.ndarray, link: LinkSettings, seed: int
    ) -> None:
        self.timeline, self._feedback, self._sinr_db = true_channel.timeline, feedback, sinr_db
        by_cell = sinr_db.reshape(true_channel.user_ids.shape)
        self._rx_antennas = true_channel.rx_antennas
        self.gnb = Gnb(link, self.timeline, len(by_cell), self._rx_antennas, feedback.of_channel)
        self.receivers = Receivers(true_channel, by_cell, self.gnb.band, self.gnb.symbols, link, seed)
        subbands = np.arange(len(self.gnb.band.resource_blocks))
        self._pilots = (
            np.minimum(feedback.pilot_tones // self.gnb.band.subband_width, subbands[-1]) == subbands[:, None]
        )

    def first_state(self) -> DownlinkState:
        return DownlinkState(self.gnb.first_state())

    def step(self, state: DownlinkState) -> tuple[Slot, DownlinkState]:
        """The next slot."""
        gnb, reports, answers = state
        slot, timeline = gnb.slot, self.timeline
        (index, age), report, reported_ranks, answered = divmod(slot, timeline.use.slots), None, None, None

        # A UE reports when it sees the CSI-RS, within the ranks that the gNB allows at that time.
        measured = min((slot + timeline.use.delay) // timeline.use.slots + 1, len(timeline.reports))
        for later in range(index + (age > 0) + len(reports), measured):
            reports = (*reports, self._measure(later, np.repeat(gnb.limit.rank, gnb.rates.shape[1])))
        if age == 0:
            (reported_ranks, gains_db), reports = reports[0], reports[1:]
            report = self._arriving(index, reported_ranks, gains_db, gnb)
        if len(answers) == timeline.round_trip:
            answered, answers = answers[0], answers[1:]

        grant, gnb = self.gnb.step(gnb, report, answered and answered.decoded)
        reception = self.receivers.receive(slot, grant, answered)
        return Slot(grant, reception, reported_ranks), DownlinkState(gnb, reports, (*answers, reception))

    def _measure(self, index: int, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gains, elements = [gain[:, :, :, index] for gain in self._feedback.assumed_gains], self.timeline.data_elements
        ranks = choose_rank(gains, self._sinr_db, elements, allowed)
        offsets_db = power_offsets_db(self._sinr_db, ranks, self._feedback.modes[0].shape[-1], self._rx_antennas)
        cqis = np.empty((len(ranks), len(self._pilots)), int)
        for rank in np.unique(ranks):
            some = ranks == rank
            cqis[some] = measure_cqis(
                gains[rank - 1][:, :, some], (self._sinr_db - offsets_db)[some], elements, self._pilots
            )
        return ranks, reported_gains_db(ranks, cqis, elements) + offsets_db[:, None]

    def _arriving(self, index: int, ranks: np.ndarray, gains_db: np.ndarray, gnb: GnbState) -> Report:
        by_rank, prgs = self._feedback.modes, self.gnb.band.prgs
        ranks = ranks * self._feedback.arrived[:, index]
        modes = by_rank[-1][:, index, :, prgs]
        if not self._feedback.of_channel and len(by_rank) > 1:
            # The gNB has only the precoders of the rank that the UE chose in the last report that arrived.
            held = ranks if gnb.held is None else np.where(ranks > 0, ranks, gnb.held.ranks.ravel())
            modes = np.zeros_like(modes)
            for rank, of_rank in enumerate(by_rank, 1):
                modes[held == rank, :, :, :rank] = of_rank[held == rank, index, :, prgs]
        return Report(*(part.reshape(*gnb.rates.shape, *part.shape[1:]) for part in (ranks, gains_db, modes)))
