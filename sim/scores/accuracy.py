"""Scores of what the gNB knows against the true channel at the time of the report."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from csiloop.components.metrics import rho, squared_cosines, squared_error_ratio
from csiloop.components.precoders import subband_precoders

from ..link.phy.precoding import gnb_modes
from ..link.phy.spectral_efficiency import spectral_efficiency
from ..link.settings import LinkSettings
from ..loop.messages import Decoded, Knowledge
from ..loop.run import LoopRun
from ..loop.settings import FeedbackSettings
from .base import Samples, Score
from .setup import Setup

NamedValues = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class PerReport(Score):
    """Averages each user's values over its reports."""

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        snapshots = self.whole_cycles(run)
        reports = [
            dict(self.measure_report(run, snapshot, knowledge, metrics), bits=knowledge.bits)
            for snapshot, knowledge in zip(snapshots, run.reports(snapshots), strict=True)
        ]
        return {name: np.mean([report[name] for report in reports], axis=0) for name in reports[0]}

    def whole_cycles(self, run: LoopRun) -> range:
        """The snapshots without a last unfinished cycle, so that full and short reports count in their true shares."""
        return self.snapshots[: len(self.snapshots) - len(self.snapshots) % run.loop.codec.cycle_reports]

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        raise NotImplementedError


@dataclass(frozen=True)
class ChannelError(PerReport):
    """The end-to-end error, and that of each stage when the stages before it are exact (Lin et al., section II)."""

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        if run.genie:
            return
        sounding = run.sounding(snapshot)
        end_to_end = squared_error_ratio(knowledge.channel, sounding.truth)
        yield "nmse_db", end_to_end
        if "rho" in metrics:
            yield "rho", rho(knowledge.channel, sounding.truth)
        if "nmse_estimation_db" in metrics:
            yield "nmse_estimation_db", squared_error_ratio(sounding.pilots, sounding.clean_pilots)
        if "nmse_feedback_db" in metrics:
            yield "nmse_feedback_db", squared_error_ratio(knowledge.decoded, sounding.pilots)
        if "nmse_upsampling_db" in metrics:
            if np.array_equal(knowledge.decoded, sounding.clean_pilots) and not run.system.ssb_lag:
                yield "nmse_upsampling_db", end_to_end
            else:
                yield "nmse_upsampling_db", run.once_per_system(_upsampling_error, run.loop.upsampler, snapshot)


def _upsampling_error(run: LoopRun, upsampler: object, snapshot: int) -> np.ndarray:
    """The error from exact downlink pilots and the uplink as it is, [user]. Only the `upsampler` matters."""
    loop, sounding, grid = run.loop, run.sounding(snapshot), run.system.grid
    ssb = np.array(grid.ssb_beam, np.complex64) @ sounding.truth[..., list(grid.ssb)] if grid.ssb else None
    uplink = sounding.uplink if loop.needs_uplink else None
    channel = loop.upsample(Decoded(sounding.clean_pilots, 0.0, ssb), uplink, sounding.uplink_noise_var)
    return squared_error_ratio(channel, sounding.truth)


@dataclass(frozen=True)
class Similarity(PerReport):
    """Compares eigenvectors, so that codecs of channels and codecs of precoders are held to the same truth."""

    scoring: FeedbackSettings
    rank: int

    @classmethod
    def of(cls, setup: Setup) -> Self:
        return cls(setup.scored_snapshots, setup.scoring, setup.link.rank)

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        grid = run.system.grid
        for suffix, subbands in (("", self.scoring.subbands(grid)[1]), ("_subcarrier", np.arange(grid.subcarriers))):
            if not metrics & {f"gcs{suffix}", f"sgcs{suffix}"}:
                continue
            truth = run.once_per_block(_true_eigenvectors, self, snapshot, tuple(subbands.tolist()))
            if knowledge.channel is not None:
                cosines = squared_cosines(self.eigenvectors(knowledge.channel, subbands), truth)
            else:
                # A chain may report on subbands of its own. Each overlap with a subband of the truth counts once.
                reported, true = np.unique([run.loop.source.subbands, subbands], axis=1)
                cosines = squared_cosines(knowledge.decoded[..., reported], truth[..., true])
            yield f"gcs{suffix}", np.sqrt(cosines).mean(axis=(1, 2))
            yield f"sgcs{suffix}", cosines.mean(axis=(1, 2))

    def eigenvectors(self, channel: np.ndarray, subbands: np.ndarray) -> np.ndarray:
        """[user, rx, port, subcarrier] -> [user, layer, port, subband]."""
        if channel.shape[1] == 1 and subbands[-1] + 1 == len(subbands):
            return channel.conj()
        return subband_precoders(channel, subbands, self.rank, self.scoring.average)


def _true_eigenvectors(run: LoopRun, score: Similarity, snapshot: int, subbands: tuple[int, ...]) -> np.ndarray:
    return score.eigenvectors(run.sounding(snapshot).truth, np.array(subbands))


@dataclass(frozen=True)
class SpectralEfficiency(PerReport):
    link: LinkSettings

    @classmethod
    def of(cls, setup: Setup) -> Self:
        return cls(setup.scored_snapshots, setup.link)

    @property
    def group(self) -> int:
        return self.link.users

    def measure_report(self, run: LoopRun, snapshot: int, knowledge: Knowledge, metrics: set[str]) -> NamedValues:
        snapshots = self.whole_cycles(run)
        modes = run.once(modes_of_reports, snapshots, run.loop.source.rank, self.link.prg)[snapshots.index(snapshot)]
        rates = spectral_efficiency(
            run.sounding(snapshot).truth,
            knowledge.csi,
            self.link,
            seed=run.system.seed,
            user_ids=run.channels.user_ids,
            interference=run.once_per_block(_prefix_interference),
            csi_modes=modes,
        )
        yield "spectral_efficiency", rates


def modes_of_reports(run: LoopRun, snapshots: range, rank: int | None, prg: Any) -> list[np.ndarray]:
    """The directions that the gNB takes from each report, each [user, prg, mode, port]."""
    subbands = run.loop.source.subbands if run.loop.reports_precoders else None
    return [gnb_modes(knowledge.csi, subbands, LinkSettings(prg=prg)) for knowledge in run.reports(snapshots, rank)]


def _prefix_interference(run: LoopRun) -> np.ndarray | float:
    return run.channels.prefix_interference("downlink") if run.system.is_nr else 0.0
