"""Scores of what the gNB knows against the true channel, at the time of the report or at the time of its use."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from csiloop.components.metrics import rho, squared_cosines, squared_error_ratio
from csiloop.components.precoders import subband_precoders
from csiloop.components.predictors.alignment import phase_and_timing

from ..link.phy.modes import gnb_modes
from ..link.settings import LinkSettings
from ..link.timeline import Timeline
from ..loop.feedback_loop import FeedbackLoop
from ..loop.lost_reports import by_user
from ..loop.messages import Decoded, Knowledge
from ..loop.prediction import AT_ONCE, TimeOfUse
from ..loop.run import MOST_LAYERS, LoopRun
from ..loop.settings import FeedbackSettings
from ..signals.link_budget import downlink_sinr_db
from .base import Samples, Score
from .setup import Setup

NamedValues = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class PerReport(Score):
    """Averages each user's values over its reports at `snapshots`. A chain with memory reports from `first` on."""

    first: int
    use: TimeOfUse

    @classmethod
    def of(cls, setup: Setup) -> Self:
        return cls(setup.scored_snapshots, setup.report_snapshots.start, AT_ONCE)

    @staticmethod
    def timing(setup: Setup) -> tuple[range, int, TimeOfUse]:
        """The first three fields, for a score that follows `feedback.scored_at`."""
        if setup.feedback.scored_at == "report":
            return setup.scored_snapshots, setup.report_snapshots.start, AT_ONCE
        timeline = Timeline.plan(setup, setup.link)
        scored = timeline.reports[timeline.scored_reports]
        return scored[-(setup.feedback.reports or 0) :], timeline.reports.start, timeline.use

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        *_, means = self.measure_in_steps(run, metrics)
        return means

    def measure_in_steps(self, run: LoopRun, metrics: set[str]) -> Iterator[dict[str, Samples]]:
        snapshots, made, sums = self.whole_cycles(run), self.made(run), dict[str, Any]()
        reports = run.reports(made, use=self.use)
        for index, snapshot in enumerate(made):
            if snapshot in snapshots:
                values = dict(self.measure_report(run, snapshot, reports[index], metrics), bits=reports[index].bits)
                sums = {name: sums.get(name, 0) + np.asarray(value, float) for name, value in values.items()}
                yield {}
        yield {name: total / len(snapshots) for name, total in sums.items()}

    def whole_cycles(self, run: LoopRun) -> range:
        """The snapshots without a last unfinished cycle, so that full and short reports count in their true shares."""
        return self.snapshots[: len(self.snapshots) - len(self.snapshots) % run.loop.codec.cycle_reports]

    def made(self, run: LoopRun) -> range:
        """The snapshots of the scored reports, and of the earlier ones on which they depend."""
        scored = self.whole_cycles(run)
        depends = run.loop.has_memory or run.loop.source.feedback.lost_share
        return range(self.first, scored.stop, scored.step) if depends else scored

    def uses(self, snapshot: int, knowledge: Knowledge) -> Iterator[tuple[int, np.ndarray]]:
        """Each interval of a report, and the snapshots that use it."""
        intervals = self.use.interval_of_slots(knowledge.intervals)
        for interval in np.unique(intervals):
            yield int(interval), snapshot + np.array(self.use.snapshots)[intervals == interval]

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        raise NotImplementedError


def unpredicted_notices(loop: FeedbackLoop, scores: Iterable[Score]) -> list[str]:
    """A line for a chain that can predict, if its precoders are scored at a time that needs no prediction."""
    at_report = any(isinstance(score, Similarity | SpectralEfficiency) and score.use == AT_ONCE for score in scores)
    if not (at_report and (loop.predictor or loop.codec.predicts)):
        return []
    return [
        'Precoders are scored at the time of the CSI-RS. To see what prediction adds, set feedback.scored_at = "use".'
    ]


@dataclass(frozen=True)
class ChannelError(PerReport):
    """The end-to-end error, and that of each stage when the stages before it are exact (Lin et al., section II).

    It is scored at the snapshot of the CSI-RS, against the truth in the phase and timing in which the UE saw it.
    """

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        if run.genie:
            return
        sounding, made = run.sounding(snapshot), self.made(run)

        def error(held: Any, wanted: np.ndarray) -> np.ndarray:
            # A codec that predicts keeps a phase and a timing of its own, and so does a report from before a loss.
            own = run.loop.codec.predicts | (bool(run.system.csi_rs.impairments) & ~knowledge.used)
            turns = by_user(own, phase_and_timing(held, wanted), np.ones_like(held[:, :1, :1])) if own.any() else 1
            return squared_error_ratio(held, wanted * turns)

        end_to_end = error(knowledge.channel, sounding.impaired(sounding.truth))
        yield "nmse_db", end_to_end
        if "rho" in metrics:
            yield "rho", rho(knowledge.channel, sounding.truth)
        if "nmse_estimation_db" in metrics:
            pilots = run.pilots(made)[made.index(snapshot)]
            yield "nmse_estimation_db", squared_error_ratio(pilots, sounding.impaired(sounding.clean_pilots))
        if "nmse_feedback_db" in metrics:
            yield "nmse_feedback_db", error(knowledge.decoded, run.estimates(made)[made.index(snapshot)][:, 0])
        if "nmse_upsampling_db" in metrics:
            if np.array_equal(knowledge.decoded, sounding.clean_pilots) and not run.system.ssb_lag:
                yield "nmse_upsampling_db", end_to_end
            else:
                upsampler = run.loop.upsampler
                occasions = made[: made.index(snapshot) + 1][-(upsampler.srs_occasions if upsampler else 1) :]
                yield "nmse_upsampling_db", run.once_per_system(_upsampling_error, upsampler, occasions)


def _upsampling_error(run: LoopRun, upsampler: object, occasions: range) -> np.ndarray:
    """The error from exact downlink pilots and the uplink as it is, [user], at the last of the SRS's `occasions`.

    Only the `upsampler` matters.
    """
    loop, grid, earlier_srs = run.loop, run.system.grid, None
    for snapshot in occasions[:-1]:
        earlier_srs = loop.remember_srs(run.sounding(snapshot), earlier_srs)
    sounding = run.sounding(occasions[-1])
    ssb = np.array(grid.ssb_beam, np.complex64) @ sounding.truth[..., list(grid.ssb)] if grid.ssb else None
    uplink = sounding.uplink if loop.needs_uplink else None
    exact = Decoded(sounding.clean_pilots[:, None], np.zeros(len(sounding), np.float32), ssb)
    return squared_error_ratio(loop.upsample(exact, uplink, sounding.uplink_noise_var, earlier_srs), sounding.truth)


@dataclass(frozen=True)
class Similarity(PerReport):
    """Compares eigenvectors, so that codecs of channels and codecs of precoders are held to the same truth."""

    scoring: FeedbackSettings
    rank: int

    @classmethod
    def of(cls, setup: Setup) -> Self:
        return cls(*cls.timing(setup), setup.scoring, setup.link.rank)

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        grid = run.system.grid
        for suffix, subbands in (("", self.scoring.subbands(grid)[1]), ("_subcarrier", np.arange(grid.subcarriers))):
            if metrics & {f"gcs{suffix}", f"sgcs{suffix}", f"sgcs{suffix}_layer"}:
                cosines = np.concatenate(list(self._squared_cosines(run, snapshot, knowledge, subbands)), axis=2)
                yield f"gcs{suffix}", np.sqrt(cosines).mean(axis=(1, 2))
                yield f"sgcs{suffix}", cosines.mean(axis=(1, 2))
                yield f"sgcs{suffix}_layer", cosines.mean(axis=2)

    def _squared_cosines(
        self, run: LoopRun, snapshot: int, knowledge: Knowledge, subbands: np.ndarray
    ) -> Iterator[np.ndarray]:
        """[user, layer, subband], for each snapshot that uses the report."""
        average = self.scoring.average
        true: Any = slice(None)
        for interval, snapshots in self.uses(snapshot, knowledge):
            held = knowledge.csi_in(interval)
            if run.loop.reports_precoders:
                # A chain may report on subbands of its own. Each overlap with a subband of the truth counts once.
                reported, true = np.unique([run.loop.source.subbands, subbands], axis=1)
                held = held[..., reported]
                if run.loop.beamforming:
                    # These follow the delays within a subband, so each layer is averaged over it, as a channel is.
                    layers = np.split(held.conj(), held.shape[1], axis=1)
                    held, true = np.concatenate([subband_precoders(x, true) for x in layers], axis=1), slice(None)
            else:
                held = _eigenvectors(held, subbands, self.rank, average)
            for later in snapshots.tolist():
                truth = run.once_per_snapshot(_true_eigenvectors, later, tuple(subbands.tolist()), average)
                yield squared_cosines(held, truth[:, : self.rank, :, true])


def _eigenvectors(channel: np.ndarray, subbands: np.ndarray, rank: int, average: str) -> np.ndarray:
    """[user, rx, port, subcarrier] -> [user, layer, port, subband]."""
    if channel.shape[1] == 1 and subbands[-1] + 1 == len(subbands):
        return channel.conj()
    return subband_precoders(channel, subbands, rank, average)


def _true_eigenvectors(run: LoopRun, snapshot: int, subbands: tuple[int, ...], average: str) -> np.ndarray:
    """Those of every layer that a report can have, so that all ranks share them."""
    truth = run.truth(snapshot)
    return _eigenvectors(truth, np.array(subbands), min(MOST_LAYERS, *truth.shape[1:3]), average)


@dataclass(frozen=True)
class SpectralEfficiency(PerReport):
    link: LinkSettings

    @classmethod
    def of(cls, setup: Setup) -> Self:
        return cls(*cls.timing(setup), setup.link)

    @property
    def group(self) -> int:
        return self.link.users

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        from ..link.phy.spectral_efficiency import spectral_efficiency

        made, rank = self.made(run), run.loop.source.rank
        modes = run.once_per_report(modes_of_report, made.index(snapshot), made, rank, self.use, self.link.prg)
        rates = [
            spectral_efficiency(
                run.truth(later),
                knowledge.decoded,
                self.link,
                seed=run.system.seed,
                user_ids=run.channels.user_ids,
                interference=run.once_per_block(_prefix_interference),
                csi_modes=modes[:, interval],
                sinr_db=downlink_sinr_db(run.channels, run.system, self.link.snr_db),
            )
            for interval, snapshots in self.uses(snapshot, knowledge)
            for later in snapshots.tolist()
        ]
        yield "spectral_efficiency", np.mean(rates, axis=0)


def modes_of_report(run: LoopRun, index: int, made: range, rank: int | None, use: TimeOfUse, prg: Any) -> np.ndarray:
    """The directions that the gNB takes from one of the reports that are `made`, [user, interval, prg, mode, port]."""
    knowledge, link = run.reports(made, rank, use)[index], LinkSettings(prg=prg)
    subbands = run.loop.source.subbands if run.loop.reports_precoders else None
    return np.stack([gnb_modes(knowledge.csi_in(at), subbands, link) for at in range(knowledge.intervals)], axis=1)


def _prefix_interference(run: LoopRun) -> np.ndarray | float:
    return run.channels.prefix_interference("downlink") if run.system.is_nr else 0.0
