"""The metrics by name, and which score measures each."""

import functools
import pkgutil
from dataclasses import dataclass

from .base import Score


@dataclass(frozen=True)
class Metric:
    """`score` is the `module:Class` that measures it. A name that ends in `_db` is 10·log10 of the mean.

    `axis` names a column of the results over which it varies. A `proportion` counts events among trials.
    """

    label: str
    score: str
    axis: str | None = None
    needs_channel: bool = False
    proportion: bool = False


_ACCURACY = "csiloop.sim.scores.accuracy"
_COMPRESSION = "csiloop.sim.scores.compression:Compression"
_COST = "csiloop.sim.scores.costs"
_LINK = "csiloop.sim.scores.downlink"

METRICS = {
    "nmse_db": Metric("NMSE (dB)", f"{_ACCURACY}:Nmse", needs_channel=True),
    "nmse_estimation_db": Metric("Estimation loss (dB)", f"{_ACCURACY}:Nmse", needs_channel=True),
    "nmse_feedback_db": Metric("Feedback loss (dB)", f"{_ACCURACY}:Nmse", needs_channel=True),
    "nmse_upsampling_db": Metric("Upsampling loss (dB)", f"{_ACCURACY}:Nmse", needs_channel=True),
    "gcs": Metric("GCS", f"{_ACCURACY}:Similarity"),
    "sgcs": Metric("SGCS", f"{_ACCURACY}:Similarity"),
    "gcs_subcarrier": Metric("GCS per subcarrier", f"{_ACCURACY}:Similarity"),
    "sgcs_subcarrier": Metric("SGCS per subcarrier", f"{_ACCURACY}:Similarity"),
    "spectral_efficiency": Metric("Spectral efficiency (bit/s/Hz)", f"{_ACCURACY}:SpectralEfficiency"),
    "overhead_reduction": Metric("Share of coefficients saved", _COMPRESSION),
    "truncation_nmse_db": Metric("Truncation loss (dB)", _COMPRESSION, needs_channel=True),
    "truncation_gcs": Metric("GCS of the kept taps", _COMPRESSION, needs_channel=True),
    "variance_share": Metric("Share of the variance", _COMPRESSION, axis="component"),
    "variance_captured": Metric("Variance captured", _COMPRESSION, axis="component"),
    "variance_99": Metric("Users with 99 % captured", _COMPRESSION, axis="component"),
    "codec_parameters": Metric("Codec parameters", f"{_COST}:Cost"),
    "encoder_flops": Metric("Encoder operations", f"{_COST}:Cost"),
    "encoder_ms": Metric("Encoder CPU time (ms)", f"{_COST}:Cost"),
    "decoder_flops": Metric("Decoder operations", f"{_COST}:Cost"),
    "decoder_ms": Metric("Decoder CPU time (ms)", f"{_COST}:Cost"),
    "upsampler_parameters": Metric("Upsampler parameters", f"{_COST}:Cost"),
    "upsampler_flops": Metric("Upsampler operations", f"{_COST}:Cost"),
    "upsampler_ms": Metric("Upsampler CPU time (ms)", f"{_COST}:Cost"),
    "paper_size_parameters": Metric("Parameters at the paper's size", f"{_COST}:Cost"),
    "paper_size_flops": Metric("Operations at the paper's size", f"{_COST}:Cost"),
    "paper_size_ms": Metric("CPU time at the paper's size (ms)", f"{_COST}:Cost"),
    "bler": Metric("BLER", f"{_LINK}:Bler", proportion=True),
    "throughput_mbps": Metric("Throughput (Mbit/s)", f"{_LINK}:Throughput"),
    "shannon_mbps": Metric("Shannon limit (Mbit/s)", f"{_LINK}:Throughput"),
    "achieved_bler": Metric("Achieved BLER", f"{_LINK}:Throughput"),
    "scheduled_users": Metric("Users served at once", f"{_LINK}:Throughput"),
    "reported_rank": Metric("Reported rank", f"{_LINK}:Throughput"),
}

NMSE_SPLIT = ("nmse_estimation_db", "nmse_feedback_db", "nmse_upsampling_db")
DEFAULT_METRICS = ("nmse_db", *NMSE_SPLIT, "gcs", "sgcs", "spectral_efficiency")


def score_of(metric: str) -> Score:
    """Metrics that are measured together get the same object."""
    return _score(METRICS[metric].score)


def in_decibels(metric: str) -> bool:
    return metric.endswith("_db")


@functools.cache
def _score(location: str) -> Score:
    return pkgutil.resolve_name(location)()
