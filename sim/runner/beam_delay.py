"""The data of a beam-delay figure: a user as it is, as the pilots show it, and as chains rebuild it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from csiloop.components.core.arrays import power, to_numpy
from csiloop.components.core.transforms import to_beam_delay
from csiloop.components.metrics import nmse_db

from ..channels.base import CLASS_NAMES
from ..channels.source import open_channels
from ..scenario.expansion import ChainPoint
from ..scenario.schema import FigureSettings
from .plan import Plan

FLOOR_DB = -40
_CANDIDATES = 32


def take_picture(plan: Plan, figure: FigureSettings) -> pd.DataFrame:
    """Columns `user, panel, beam`, then power in dB for each delay in µs. Empty if no chain holds a channel.

    Each class is shown by its user of median delay spread among the first few. Swept keys take their first values.
    """
    points = _first_points(plan, figure)
    if not points:
        return pd.DataFrame()
    setup = points[0].setup
    users = plan.users(setup)[:_CANDIDATES]
    candidates = open_channels(setup)[users.start : users.stop]
    by_spread = np.argsort(candidates.delay_spread_s)
    classes = {name: by_spread[candidates.classes[by_spread] == index] for index, name in enumerate(CLASS_NAMES)}
    classes["all"] = by_spread
    wanted = [classes[group] for group in figure.where.get("group", CLASS_NAMES) if len(classes[group])] or [by_spread]
    taps = min(figure.taps, setup.carrier.width)
    delays_us = [f"{delay:.6g}" for delay in 1e6 * np.arange(taps) / (setup.carrier.width * setup.carrier.spacing_hz)]
    frames = []
    for members in wanted:
        index = int(members[len(members) // 2])
        label = f"Delay spread {1e9 * candidates.delay_spread_s[index]:.0f} ns"
        for panel, level in _panels(plan, points, users[index], figure.passband):
            decibels = np.round(10 * np.log10(np.maximum(level[:, :taps], 10 ** (FLOOR_DB / 10)))).astype(int)
            about = pd.DataFrame({"user": label, "panel": panel, "beam": np.arange(len(level))})
            frames.append(pd.concat([about, pd.DataFrame(decibels, columns=delays_us)], axis=1))
    return pd.concat(frames, ignore_index=True)


def _first_points(plan: Plan, figure: FigureSettings) -> list[ChainPoint]:
    first: dict[str, ChainPoint] = {}
    for point in plan.points:
        labels = {"chain": point.chain} | point.labels | point.own_labels
        chosen = all(labels[key] in values for key, values in figure.where.items() if key in labels)
        has_pilots = not point.setup.genie and point.setup.csi_rs.comb_period == 1
        if chosen and has_pilots and not plan.loop(point.setup).reports_precoders:
            first.setdefault(point.chain, point)
    return list(first.values())


def _panels(plan: Plan, points: list[ChainPoint], user: int, with_passband: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Each panel's power [beam, tap]. Downlink channels are relative to the truth's peak."""
    from csiloop.components.upsamplers.base import normalize

    for point in points:
        setup, grid = point.setup, point.setup.grid
        run = plan.run(setup, open_channels(setup)[user : user + 1])
        sounding, (knowledge,) = run.sounding(setup.scored_snapshots[0]), run.reports(setup.scored_snapshots[:1])

        def level(channel: np.ndarray, panel: Any = setup.gnb.panel) -> np.ndarray:
            return power(to_beam_delay(channel[0], panel)).mean(axis=0)

        peak = level(sounding.truth).max()
        if point is points[0]:
            yield "True downlink", level(sounding.truth) / peak
            spread = grid.adjoint(sounding.pilots) * (grid.subcarriers / grid.pilots)
            yield "Pilots, with their aliases", level(spread) / peak
            if sounding.uplink is not None:
                uplink = np.zeros((*sounding.uplink.shape[:3], grid.subcarriers), np.complex64)
                uplink[..., list(grid.uplink)] = sounding.uplink
                yield "Uplink", level(uplink) / level(uplink).max()
        if with_passband and (passband := getattr(run.loop.upsampler, "passband", None)):
            seen, _ = normalize(knowledge.decoded, sounding.uplink, sounding.noise_var, sounding.uplink_noise_var)
            yield f"{point.chain}: filter", np.abs(to_numpy(passband(seen))[0]) ** 2
        yield (
            f"{point.chain}: {nmse_db(knowledge.channel, sounding.truth):.1f} dB".replace(": -", ": −"),
            level(knowledge.csi) / peak,
        )
