"""The PCA paper's scores of a codec: coefficients saved, the loss from dropping taps, and each component's share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from csiloop.components.metrics import gcs, squared_error_ratio

from .base import Samples, Score

if TYPE_CHECKING:
    from .evaluation import Trial

_COMPONENTS_SHOWN = 8


class Compression(Score):
    """Each metric applies to the codecs that can tell it, and is taken on a user's last report."""

    def measure(self, trial: "Trial", metrics: set[str]) -> dict[str, Samples]:
        if trial.chain.is_lossless:
            return {}
        rank = trial.setup.link.rank
        codec: Any = trial.chain.codec(rank)
        measured: dict[str, Samples] = {}

        def report() -> np.ndarray:
            return trial.chain.source(trial.sounding(trial.setup.scored_slots[-1]), rank)

        if hasattr(codec, "overhead_reduction"):
            measured["overhead_reduction"] = codec.overhead_reduction
        if hasattr(codec, "truncate") and metrics & {"truncation_nmse_db", "truncation_gcs"}:
            truncated = codec.truncate(report())
            measured["truncation_nmse_db"] = squared_error_ratio(truncated, report())
            measured["truncation_gcs"] = gcs(truncated, report())
        if hasattr(codec, "variance_shares") and metrics & {"variance_share", "variance_captured", "variance_99"}:
            shares = codec.variance_shares(report())[:, :_COMPONENTS_SHOWN]
            captured = shares.cumsum(axis=1)
            measured |= {
                "variance_share": shares,
                "variance_captured": captured,
                "variance_99": 1.0 * (captured >= 0.99),
            }
        return measured
