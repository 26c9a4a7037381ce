"""Runs `entropy-track`'s encoder over one user's reports, and turns its choices into rows to learn from."""

import numpy as np

from csiloop.components.feedback.tracking.alignment import project
from csiloop.components.feedback.tracking.encoder import Written, write
from csiloop.components.feedback.tracking.features import TERMS
from csiloop.components.feedback.tracking.forecast import Seen
from csiloop.components.feedback.tracking.model import Model, Track
from csiloop.components.feedback.tracking.report import basis_of, coast

from .track_networks import Rows
from .track_positions import Listed

_ROWS_PER_REPORT = 96
_PATHS = 8


def run_user(
    model: Model, channels: np.ndarray, rank: int, lost: np.ndarray, rng: np.random.Generator
) -> tuple[list[Rows], list[Rows], list[Listed]]:
    """Rows for the forecast and for new atoms, and each list of atoms as it stood when a report added to it.

    `channels` [report, rx, port, pilot] are the UE's predictions. `rank` is 0 to send every UE antenna.
    """
    track, combiner = model.start(1).user(0), np.zeros((channels.shape[3], rank, channels.shape[1]), np.complex64)
    forecast, newcomers, lists, seen = [], [], [], None
    sent: list[np.ndarray] = []
    for channel, is_lost in zip(channels, lost, strict=True):
        before = track.copy()
        written = write(model, track, channel, combiner, _PATHS)
        report, step = written.report, written.unit
        sent = [*(sent or [written.channel * step])[-2:], written.channel * step]
        if is_lost:
            track = before
            seen = coast(model, track)
            continue
        combiner = written.combiner
        new, total = report.added * model.streams, len(written.targets)
        if new:
            features = written.coded.newcomer_features.reshape(new, -1)
            rows = _some(new, rng)
            newcomers.append(_point_rows(model, written, rows, new) | {"features": features[rows]})
            lists.append(Listed(model.grid.sizes, written.coded.atoms, report.earlier))
        if seen is not None and total > new:
            rows = _some(total - new, rng)
            forecast.append(_point_rows(model, written, new + rows, total - new))
            upper = basis_of(model, before)
            wanted = np.stack([project(model, before, upper, x) for x in (sent[0], *sent[-2:])], axis=1)
            forecast[-1] |= _forecast_rows(before, seen, wanted / step, rows)
        seen = written.coded.seen
    return forecast, newcomers, lists


def _some(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(count)[:_ROWS_PER_REPORT]


def _point_rows(model: Model, written: Written, rows: np.ndarray, count: int) -> Rows:
    """The choices at some `rows` of `count`. The weights make small payloads count nearly as much as large ones."""
    coded, context = written.coded, np.zeros((len(written.targets), 4), np.float32)
    context[:, 0], context[:, 1], context[: len(coded.sizes), 2:] = 1, written.report.change(written.level), coded.sizes
    return {
        "context": context[rows],
        "ring": coded.points[rows, 0].astype(np.float32),
        "reach": (written.targets[rows] * np.exp(-1j * np.angle(coded.values[rows]))).real.astype(np.float32),
        "live": (rows < len(coded.sizes)).astype(np.float32),
        "weight": np.full(len(rows), count / len(rows) * 100 / model.bits, np.float32),
    }


def _forecast_rows(track: Track, seen: Seen, wanted: np.ndarray, rows: np.ndarray) -> Rows:
    """`wanted` [atom, time, stream] holds the true coefficients around the time of the forecast's last report."""
    atom, vector = np.divmod(rows, wanted.shape[2])
    terms = seen.terms[atom, vector]
    misses = (wanted[atom] * track.bases[atom, vector, None].conj()).sum(axis=2)
    misses = misses * track.turns[atom, None] ** np.array([1, 0, -1]) - terms[:, TERMS:]
    misses[:, 0] += terms[:, 1]
    parts = {"terms": terms[:, :TERMS], "misses": misses}
    parts = {name: np.stack([x.real, x.imag], axis=1).astype(np.float32) for name, x in parts.items()}
    return parts | {"features": seen.features[atom, vector]}
