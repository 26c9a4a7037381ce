"""Turns a chain's reports into what the downlink reads. Each result is computed once for all links that share it."""

from typing import Any

import numpy as np

from csiloop.components.precoders import orthonormal_layers

from ..link.phy.precoding import random_modes, unit_rows
from ..link.settings import LinkSettings
from ..link.timeline import Timeline
from ..loop.prediction import TimeOfUse
from ..loop.run import LoopRun
from .accuracy import modes_of_report, time_of_use


def modes(run: LoopRun, timeline: Timeline, link: LinkSettings, rank: int) -> np.ndarray:
    """The directions that the gNB precodes along, [user, report, slot or 1, prg, mode, port].

    A report of the channel gives the same array at every rank.
    """
    reported_rank = rank if run.loop.reports_precoders else None
    return run.once(_modes, timeline.reports, time_of_use(timeline), reported_rank, link.prg, link.precoder == "random")


def assumed_gains(run: LoopRun, timeline: Timeline, link: LinkSettings, rank: int) -> np.ndarray:
    """What the UE bases RI and CQI on, [layer, layer, user, report, tone], on `run.loop.source.tones`."""
    random_prg = link.prg if link.precoder == "random" else None
    return run.once(_assumed_gains, timeline.reports, time_of_use(timeline), rank, random_prg)


def bits(run: LoopRun, timeline: Timeline, rank: int) -> np.ndarray:
    """The length of each report at this rank, [user, report]."""
    reports = run.reports(timeline.reports, rank, time_of_use(timeline))
    return np.stack([knowledge.bits for knowledge in reports], axis=1)


def arrived(run: LoopRun, timeline: Timeline) -> np.ndarray:
    """Whether each report reaches the gNB and can be read, [user, report]."""
    return np.stack([knowledge.used for knowledge in run.reports(timeline.reports, use=time_of_use(timeline))], axis=1)


def _modes(run: LoopRun, snapshots: range, use: TimeOfUse, rank: int | None, prg: Any, random: bool) -> np.ndarray:
    by_report = []
    for index, snapshot in enumerate(snapshots):
        modes = modes_of_report(run, snapshots, index, rank, use, prg)
        if random:
            modes = random_modes(modes[:, 0], run.system.seed, run.channels.user_ids, snapshot)[:, None]
        by_report.append(modes[:, use.interval_of_slots(modes.shape[1])] if modes.shape[1] > 1 else modes)
    return np.stack(by_report, axis=1)


def _assumed_gains(run: LoopRun, snapshots: range, use: TimeOfUse, rank: int, random_prg: Any) -> np.ndarray:
    """One rule serves every chain: the UE applies the precoders that its bits decode to, to its own noisy estimates.

    Both are of the middle of the time of use if it has a predictor, and else of the time of the CSI-RS. For a report
    of the channel, the precoders are the subband eigenvectors of the decoded pilots. With `random_prg` they are the
    gNB's random precoders on PRGs of that size. Sparse pilots are interpolated first.
    """
    from ..link.mac.cqi import assumed_gains

    source, grid, gains = run.loop.source, run.system.grid, []
    reports = zip(run.estimates(snapshots, use), run.reports(snapshots, rank, use), strict=True)
    for index, (estimates, knowledge) in enumerate(reports):
        pilots, noise_var = estimates[:, estimates.shape[1] // 2], run.loop.noise_left(run.sounding(snapshots[index]))
        if random_prg:
            modes = run.once(_modes, snapshots, use, rank if run.loop.reports_precoders else None, random_prg, True)
            prgs = source.tones // LinkSettings(prg=random_prg).prg_subcarriers(grid.subcarriers)
            precoders = unit_rows(modes[:, index, 0, prgs, :rank]).conj().transpose(0, 2, 3, 1)
        elif knowledge.report.port_weights is not None:
            precoders = knowledge.report.port_weights
        elif run.loop.reports_precoders:
            precoders = orthonormal_layers(knowledge.decoded)[..., source.tone_subbands]
        else:
            held = knowledge.decoded if knowledge.report.present is None else knowledge.report.present
            precoders = source.precoders(pilots if run.genie else held, rank, noise_var)[..., source.tone_subbands]
        gains.append(assumed_gains(source.at_tones(pilots, noise_var), precoders))
    return np.stack(gains, axis=3)
