"""The inputs and targets of both networks, recorded by replaying what the encoder chose for each report."""

import numpy as np
from keras import KerasTensor

from ...core.arrays import power
from . import quantizer, refiner
from .context_model import FEATURES, PREDICTORS
from .encoder import Candidates, aligned_beams
from .header import BUDGET_FEATURES, budget_features
from .shared_model import SharedModel


def declared_inputs(length: int, of_precoders: bool) -> dict[str, KerasTensor]:
    """The shapes and types that `replay` returns for a scan of `length`. An axis of 2 is real and imaginary parts."""
    shapes = {
        "features": (length, FEATURES),
        "predictors": (2, length, PREDICTORS),
        "refiner_features": (length, refiner.FEATURES),
        "hints": (2, length, refiner.HINTS),
        "budget_features": (BUDGET_FEATURES,),
        **dict.fromkeys(("live", "ring", "reach"), (length,)),
        **dict.fromkeys(("target", "error"), (2, length)),
        **dict.fromkeys(("unscanned", "total", "bits"), ()),
    }
    headers = KerasTensor((None, 4 + of_precoders), "int32")
    return {name: KerasTensor((None, *shape), "float32") for name, shape in shapes.items()} | {"headers": headers}


def replay(model: SharedModel, chosen: Candidates, bits: np.ndarray) -> dict[str, np.ndarray]:
    """Runs the gNB's side on the points that were `chosen` for streams of `bits` [batch], and records each step."""
    frames, scan, code = model.frames, model.scan, model.header_code(bits)
    headers, step, length = chosen.headers[:, 0], chosen.step[:, 0], len(scan.order)
    received = model.receive(model.write(headers, chosen.points[:, 0], code), code, training=True)[1]
    target = scan.gather(frames.to_taps(aligned_beams(model, chosen)[:, 0])) / step[:, None]
    moved = received.values - received.means
    refiner_features, hints = refiner.refiner_inputs(received, model.places)
    total = np.prod(scan.shape) / (step * step)
    inputs = {
        "features": received.features,
        "predictors": _split(received.predictors) / quantizer.FINE,
        "live": received.live,
        "ring": received.ring,
        "target": _split(target),
        "reach": ((target - received.means) * moved.conj()).real / (np.abs(moved) + 1e-6),
        "refiner_features": refiner_features,
        "hints": _split(hints),
        "error": _split(target - received.values),
        "unscanned": np.maximum(total - power(target).sum(axis=1), 0),
        "total": total,
        "bits": bits,
        "budget_features": budget_features(frames, bits),
        "headers": headers,
    }
    declared = declared_inputs(length, model.of_precoders)
    return {name: inputs[name].astype(spec.dtype, copy=False) for name, spec in declared.items()}


def _split(x: np.ndarray) -> np.ndarray:
    return np.stack([x.real, x.imag], axis=1)
