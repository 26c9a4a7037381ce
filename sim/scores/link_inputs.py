"""Turns a chain's reports into what the downlink reads. Each result is computed once for all links that share it."""

from typing import Any

import numpy as np

from csiloop.components.precoders import orthonormal_layers

from ..link.phy.precoding import random_modes, unit_rows
from ..link.settings import LinkSettings
from ..link.timeline import Timeline
from ..loop.run import LoopRun
from ..loop.source import align_ports
from .accuracy import modes_of_reports


def modes(run: LoopRun, timeline: Timeline, link: LinkSettings, rank: int) -> np.ndarray:
    """The directions that the gNB precodes along, [user, report, slot or 1, prg, mode, port].

    A report of the channel gives the same array at every rank.
    """
    reported_rank = rank if run.loop.reports_precoders else None
    return run.once(_modes, timeline.reports, reported_rank, link.prg, link.precoder == "random")


def assumed_gains(run: LoopRun, timeline: Timeline, link: LinkSettings, rank: int) -> np.ndarray:
    """What the UE bases RI and CQI on, [layer, layer, user, report, pilot]."""
    return run.once(_assumed_gains, timeline.reports, rank, link.prg if link.precoder == "random" else None)


def bits(run: LoopRun, timeline: Timeline, rank: int) -> np.ndarray:
    """The length of each report at this rank, [user, report]."""
    return np.stack([knowledge.bits for knowledge in run.reports(timeline.reports, rank)], axis=1)


def arrived(run: LoopRun, timeline: Timeline) -> np.ndarray:
    """Whether each report reaches the gNB, [user, report]."""
    return np.ones((len(run.channels), len(timeline.reports)), bool)


def _modes(run: LoopRun, snapshots: range, rank: int | None, prg: Any, random: bool) -> np.ndarray:
    modes = modes_of_reports(run, snapshots, rank, prg)
    if random:
        seed, users = run.system.seed, run.channels.user_ids
        modes = [random_modes(like, seed, users, snapshot) for like, snapshot in zip(modes, snapshots, strict=True)]
    return np.stack(modes, axis=1)[:, :, None]


def _assumed_gains(run: LoopRun, snapshots: range, rank: int, random_prg: Any) -> np.ndarray:
    """One rule serves every chain: the UE applies the precoders that its bits decode to, to its own noisy pilots.

    For a report of the channel, these are the subband eigenvectors of the decoded pilots. With `random_prg` they are
    the gNB's random precoders on PRGs of that size.
    """
    from ..link.mac.cqi import assumed_gains

    source, grid, gains = run.loop.source, run.system.grid, []
    for index, (snapshot, knowledge) in enumerate(zip(snapshots, run.reports(snapshots, rank), strict=True)):
        pilots = run.sounding(snapshot).pilots
        if random_prg:
            modes = run.once(_modes, snapshots, rank if run.loop.reports_precoders else None, random_prg, True)
            prgs = np.array(grid.downlink) // LinkSettings(prg=random_prg).prg_subcarriers(grid.subcarriers)
            precoders = unit_rows(modes[:, index, 0, prgs, :rank]).conj().transpose(0, 2, 3, 1)
        elif run.loop.reports_precoders:
            precoders = orthonormal_layers(knowledge.decoded)[..., source.pilot_subbands]
        else:
            precoders = source.precoders(pilots if run.genie else knowledge.decoded, rank)[..., source.pilot_subbands]
        gains.append(assumed_gains(align_ports(pilots, grid), precoders))
    return np.stack(gains, axis=3)
