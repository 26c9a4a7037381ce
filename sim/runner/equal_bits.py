"""Which of the baseline's points a chain is compared with, and where on their curve (docs/reference/results.md)."""

import numpy as np

from ..scenario.expansion import ChainPoint
from ..scenario.sweeps import is_codec_setting

# A chain that sends up to this share fewer bits than the baseline's cheapest point is compared with that point.
SHORTFALL = 0.05


def curve_place(point: ChainPoint) -> str:
    """The same text for the points that differ only in their codecs' settings."""
    return repr({key: label for key, label in point.labels.items() if not is_codec_setting(key)})


def comparable(point: ChainPoint, curve: list[ChainPoint]) -> list[ChainPoint]:
    """The baseline's points that agree with `point` in any key other than a codec's that both chains sweep."""
    own = {key: label for key, label in point.own_labels.items() if "." in key and not is_codec_setting(key)}
    return [base for base in curve if all(base.own_labels.get(key, label) == label for key, label in own.items())]


def is_quantised(point: ChainPoint) -> bool:
    return point.setup.codec is not None and point.setup.codec.label not in ("perfect", "perfect-ev")


def best_point(bits: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """Weights [point] that pick the point of the highest merit, and the dearest of those that tie."""
    return np.eye(len(bits))[np.lexsort((bits, np.nan_to_num(merits, nan=-np.inf)))[-1]]


def on_curve(sent: float, bits: np.ndarray, merits: np.ndarray | None, logarithmic: bool) -> np.ndarray:
    """Weights [point] that blend the baseline's points to `sent` bits. They are all zero beyond the curve's ends.

    With `merits`, a point that is no better than a cheaper one is left out. Throughput and SGCS level off as bits
    grow, so a chord against bits, and even against their logarithm, passes under the curve. Against 1/bits it follows
    eType II's curve or passes over it. An error in dB does not level off, so it takes the `logarithmic` chord.
    """
    weights, sent = np.zeros(len(bits)), sent * (1 - 1e-9)
    if not (1 - SHORTFALL) * bits.min() <= sent <= bits.max():
        return weights
    frontier: list[int] = []
    for point in np.argsort(bits, kind="stable") if merits is None else np.lexsort((-merits, bits)):
        last = frontier[-1] if frontier else None
        if last is None or (bits[point] > bits[last] if merits is None else merits[point] > merits[last]):
            frontier.append(point)
    scale = np.log if logarithmic else lambda bits: -1 / bits
    place = round(float(np.interp(scale(sent), scale(bits[frontier]), range(len(frontier)))), 6)
    weights[frontier] = np.maximum(1 - np.abs(np.arange(len(frontier)) - place), 0)
    return weights
