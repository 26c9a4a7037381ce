"""Turns a chain's reports into what the downlink reads. Each result is computed once for all links that share it."""

from typing import Any

import numpy as np

from csiloop.components.precoders import orthonormal_layers

from ..link.phy.modes import random_modes, unit_rows
from ..link.settings import LinkSettings
from ..link.timeline import Timeline
from ..loop.prediction import TimeOfUse
from ..loop.run import MOST_LAYERS, LoopRun, PerReportArray
from .accuracy import modes_of_report

# The fields of `Knowledge` that say what a report took, and whether it was of use.
_FATES = ("bits", "used")


def gather(run: LoopRun, timeline: Timeline, link: LinkSettings) -> None:
    """Computes all that an adaptive downlink reads, at every rank, in one pass over the reports."""
    by_rank = [
        array
        for rank in range(1, link.rank + 1)
        for array in (_modes(run, timeline, link, rank), _gains(timeline, link, rank), *_fates(timeline, rank))
    ]
    run.stacked(len(timeline.reports), *by_rank)


def modes(run: LoopRun, timeline: Timeline, link: LinkSettings, rank: int) -> np.ndarray:
    """The directions that the gNB precodes along, [user, report, slot or 1, prg, mode, port].

    A report of the channel gives the same array at every rank.
    """
    return run.stacked(len(timeline.reports), _modes(run, timeline, link, rank), *_fates(timeline, rank))[0]


def assumed_gains(run: LoopRun, timeline: Timeline, link: LinkSettings, rank: int) -> np.ndarray:
    """What the UE bases RI and CQI on, [layer, layer, user, report, tone], on `run.loop.source.tones`."""
    return run.stacked(len(timeline.reports), _gains(timeline, link, rank))[0]


def bits(run: LoopRun, timeline: Timeline, rank: int) -> np.ndarray:
    """The length of each report at this rank, [user, report]."""
    return run.stacked(len(timeline.reports), *_fates(timeline, rank))[0]


def arrived(run: LoopRun, timeline: Timeline) -> np.ndarray:
    """Whether each report reaches the gNB and can be read, [user, report]. That is the same at every rank."""
    return run.stacked(len(timeline.reports), *_fates(timeline, 1))[1]


def _modes(run: LoopRun, timeline: Timeline, link: LinkSettings, rank: int) -> PerReportArray:
    reported_rank, random = rank if run.loop.reports_precoders else None, link.precoder == "random"
    return PerReportArray(_modes_at, (timeline.reports, timeline.use, reported_rank, link.prg, random))


def _gains(timeline: Timeline, link: LinkSettings, rank: int) -> PerReportArray:
    random_prg = link.prg if link.precoder == "random" else None
    return PerReportArray(_gains_at, (timeline.reports, timeline.use, rank, random_prg), axis=3)


def _fates(timeline: Timeline, rank: int) -> list[PerReportArray]:
    return [PerReportArray(_field_at, (timeline.reports, timeline.use, rank, name)) for name in _FATES]


def _field_at(run: LoopRun, index: int, snapshots: range, use: TimeOfUse, rank: int, name: str) -> np.ndarray:
    return getattr(run.reports(snapshots, rank, use)[index], name)


def _modes_at(
    run: LoopRun, index: int, snapshots: range, use: TimeOfUse, rank: int | None, prg: Any, random: bool
) -> np.ndarray:
    modes = run.once_per_report(modes_of_report, index, snapshots, rank, use, prg)
    if random:
        modes = random_modes(modes[:, 0], run.system.seed, run.channels.user_ids, snapshots[index])[:, None]
    return modes[:, use.interval_of_slots(modes.shape[1])] if modes.shape[1] > 1 else modes


def _gains_at(run: LoopRun, index: int, snapshots: range, use: TimeOfUse, rank: int, random_prg: Any) -> np.ndarray:
    """One rule serves every chain: the UE applies the precoders that its bits decode to, to its own noisy estimates.

    Both are of the middle of the time of use if it has a predictor, and else of the time of the CSI-RS. For a report
    of the channel, the precoders are the subband eigenvectors of the decoded pilots. With `random_prg` they are the
    gNB's random precoders on PRGs of that size. Sparse pilots are interpolated first.
    """
    from ..link.mac.cqi import assumed_gains

    source, knowledge = run.loop.source, run.reports(snapshots, rank, use)[index]
    if random_prg:
        modes = _modes_at(run, index, snapshots, use, rank if run.loop.reports_precoders else None, random_prg, True)
        prgs = source.tones // LinkSettings(prg=random_prg).prg_subcarriers(run.system.grid.subcarriers)
        precoders = unit_rows(modes[:, 0, prgs, :rank]).conj().transpose(0, 2, 3, 1)
    elif knowledge.report.port_weights is not None:
        precoders = knowledge.report.port_weights
    elif run.loop.reports_precoders:
        precoders = orthonormal_layers(knowledge.decoded)[..., source.tone_subbands]
    else:
        precoders = run.once_per_report(_held_eigenvectors, index, snapshots, use)[:, :rank, :, source.tone_subbands]
    return assumed_gains(run.once_per_report(_estimate_at_tones, index, snapshots, use), precoders)


def _held_eigenvectors(run: LoopRun, index: int, snapshots: range, use: TimeOfUse) -> np.ndarray:
    """Those of the decoded pilots, for every layer that a report can have: [user, layer, port, subband]."""
    knowledge, (pilots, noise_var) = run.reports(snapshots, use=use)[index], _estimate(run, index, snapshots, use)
    held = knowledge.decoded if knowledge.report.present is None else knowledge.report.present
    return run.loop.source.precoders(pilots if run.genie else held, min(MOST_LAYERS, *held.shape[1:3]), noise_var)


def _estimate_at_tones(run: LoopRun, index: int, snapshots: range, use: TimeOfUse) -> np.ndarray:
    return run.loop.source.at_tones(*_estimate(run, index, snapshots, use))


def _estimate(run: LoopRun, index: int, snapshots: range, use: TimeOfUse) -> tuple[np.ndarray, np.ndarray]:
    """The UE's estimate for the middle of a report's times, and the variance of the noise that is left in it."""
    estimates = run.estimates(snapshots, use)[index]
    return estimates[:, estimates.shape[1] // 2], run.loop.noise_left(run.sounding(snapshots[index]))
