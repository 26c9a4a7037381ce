"""Training inputs: what the networks saw along the encoder's own choice for each report."""

import numpy as np

from ...core.arrays import power
from . import rings
from .context import FEATURES, PREDICTORS, Forecast
from .encoder import Effort, aimed, choose
from .header import budget_features
from .model import Model
from .refiner import refiner_inputs
from .stream import Points


def lessons(model: Model, reports: np.ndarray, bits: np.ndarray, effort: Effort) -> dict[str, np.ndarray]:
    """Encodes `reports` [batch, *shape] into `bits` [batch]. Complex values are split as [batch, 2, ...]."""
    frames, scan, code = model.frames, model.scan, model.header_code(bits)
    draft = choose(model, reports, code, effort)
    context = model.context(draft.headers[:, 0], code.left(draft.headers)[:, 0])
    headers, step, points = draft.headers[:, 0], draft.step[:, 0], draft.points[:, 0]
    ring, spoke = Points.of(points)[:2]
    batch, length = ring.shape
    features = np.zeros((batch, length, FEATURES), np.float32)
    predictors = np.zeros((batch, length, PREDICTORS), np.complex64)
    live = np.zeros((batch, length), np.float32)

    def chosen(position: int, forecast: Forecast) -> tuple[np.ndarray, np.ndarray]:
        features[:, position], predictors[:, position] = context.features.T, context.predictors().T
        live[:, position] = forecast.live
        return ring[:, position], spoke[:, position]

    received = context.receive(model.start, chosen)
    target = scan.gather(frames.to_taps(aimed(model, draft)[:, 0])) / step[:, None]
    moved = received.values - received.means
    refiner_features, hints = refiner_inputs(received, scan)
    total = np.prod(scan.shape) / (step * step)
    inputs = {
        "features": features,
        "predictors": _split(predictors) / rings.FINE,
        "live": live,
        "ring": ring,
        "target": _split(target),
        "reach": ((target - received.means) * moved.conj()).real / (np.abs(moved) + 1e-6),
        "refiner_features": refiner_features,
        "hints": _split(hints),
        "error": _split(target - received.values),
        "unscanned": np.maximum(total - power(target).sum(axis=1), 0),
        "total": total,
        "bits": bits,
        "budget_features": budget_features(frames, bits),
    }
    return {name: x.astype(np.float32, copy=False) for name, x in inputs.items()} | {
        "headers": headers.astype(np.int32)
    }


def _split(x: np.ndarray) -> np.ndarray:
    return np.stack([x.real, x.imag], axis=1)
