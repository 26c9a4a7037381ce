"""The PCA paper's scores of a codec: coefficients saved, the loss from dropping taps, and each component's share."""

from dataclasses import dataclass
from typing import Any

from csiloop.components.metrics import gcs, squared_error_ratio

from ..loop.run import LoopRun
from .base import LastReportScore, Samples

_COMPONENTS_SHOWN = 8


@dataclass(frozen=True)
class Compression(LastReportScore):
    """Each metric applies only to the codecs that have the attribute behind it."""

    def measure(self, run: LoopRun, metrics: set[str]) -> dict[str, Samples]:
        codec: Any = run.loop.codec
        made = range(run.system.report_snapshots.start, self.snapshots.stop) if run.loop.comb_filter else self.snapshots
        report = run.loop.source(run.pilots(made)[-1], run.sounding(made[-1]).noise_var)
        measured: dict[str, Samples] = {"bits": self.bits(run)}
        if hasattr(codec, "overhead_reduction"):
            measured["overhead_reduction"] = codec.overhead_reduction
        if hasattr(codec, "truncate") and metrics & {"truncation_nmse_db", "truncation_gcs"}:
            truncated = codec.truncate(report)
            measured["truncation_nmse_db"] = squared_error_ratio(truncated, report)
            measured["truncation_gcs"] = gcs(truncated, report)
        if hasattr(codec, "variance_shares") and metrics & {"variance_share", "variance_captured", "variance_99"}:
            measured["variance_share"] = shares = codec.variance_shares(report)[:, :_COMPONENTS_SHOWN]
            measured["variance_captured"] = captured = shares.cumsum(axis=1)
            measured["variance_99"] = 1.0 * (captured >= 0.99)
        return measured
