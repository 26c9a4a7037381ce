"""The metrics by name, and which score measures each."""

import re
from dataclasses import dataclass, replace

from .accuracy import ChannelError, Similarity, SpectralEfficiency
from .base import Score
from .compression import Compression
from .costs import Cost
from .downlink import Bler, Throughput
from .own_metric import OwnMetric


@dataclass(frozen=True)
class Metric:
    """A column of results, and the `score` that measures it. A name that ends in `_db` is 10·log10 of the mean.

    `axis` names a column of the results over which it varies. A `proportion` counts events among trials. `better` is 1
    if more is better, -1 if less is, and 0 if neither. A `percentile` takes the place of the mean over users.
    """

    label: str
    score: type[Score]
    axis: str | None = None
    needs_channel: bool = False
    proportion: bool = False
    better: int = 0
    percentile: int | None = None


METRICS = {
    "nmse_db": Metric("NMSE (dB)", ChannelError, needs_channel=True, better=-1),
    "nmse_estimation_db": Metric("Estimation loss (dB)", ChannelError, needs_channel=True),
    "nmse_feedback_db": Metric("Feedback loss (dB)", ChannelError, needs_channel=True, better=-1),
    "nmse_upsampling_db": Metric("Upsampling loss (dB)", ChannelError, needs_channel=True),
    "rho": Metric("CsiNet's ρ", ChannelError, needs_channel=True, better=1),
    "gcs": Metric("GCS", Similarity, better=1),
    "sgcs": Metric("SGCS", Similarity, better=1),
    "sgcs_layer": Metric("SGCS", Similarity, axis="layer", better=1),
    "gcs_subcarrier": Metric("GCS per subcarrier", Similarity, better=1),
    "sgcs_subcarrier": Metric("SGCS per subcarrier", Similarity, better=1),
    "spectral_efficiency": Metric("Spectral efficiency (bit/s/Hz)", SpectralEfficiency, better=1),
    "overhead_reduction": Metric("Share of coefficients saved", Compression),
    "truncation_nmse_db": Metric("Truncation loss (dB)", Compression, needs_channel=True),
    "truncation_gcs": Metric("GCS of the kept taps", Compression, needs_channel=True),
    "variance_share": Metric("Share of the variance", Compression, axis="component"),
    "variance_captured": Metric("Variance captured", Compression, axis="component"),
    "variance_99": Metric("Users with 99 % captured", Compression, axis="component", proportion=True),
    "predictor_flops": Metric("Predictor operations", Cost),
    "predictor_ms": Metric("Predictor CPU time (ms)", Cost),
    "ue_state_bytes": Metric("State at the UE (bytes)", Cost),
    "gnb_state_bytes": Metric("State at the gNB (bytes)", Cost),
    "codec_parameters": Metric("Codec parameters", Cost),
    "encoder_flops": Metric("Encoder operations", Cost),
    "encoder_ms": Metric("Encoder CPU time (ms)", Cost),
    "decoder_flops": Metric("Decoder operations", Cost),
    "decoder_ms": Metric("Decoder CPU time (ms)", Cost),
    "upsampler_parameters": Metric("Upsampler parameters", Cost),
    "upsampler_flops": Metric("Upsampler operations", Cost),
    "upsampler_ms": Metric("Upsampler CPU time (ms)", Cost),
    "paper_size_parameters": Metric("Parameters at the paper's size", Cost),
    "paper_size_flops": Metric("Operations at the paper's size", Cost),
    "paper_size_ms": Metric("CPU time at the paper's size (ms)", Cost),
    "bler": Metric("BLER", Bler, proportion=True, better=-1),
    "throughput_mbps": Metric("Throughput (Mbit/s)", Throughput, better=1),
    "shannon_mbps": Metric("Shannon limit (Mbit/s)", Throughput, better=1),
    "achieved_bler": Metric("Achieved BLER", Throughput),
    "scheduled_users": Metric("Users served at once", Throughput),
    "reported_rank": Metric("Reported rank", Throughput),
    "served_rank": Metric("Served rank", Throughput),
    "residual_bler": Metric("BLER after HARQ", Throughput),
    "geometry_sinr_db": Metric("Geometry SINR (dB)", Throughput),
    "user_throughput_mbps": Metric("User throughput (Mbit/s)", Throughput, better=1),
    "throughput_by_report_mbps": Metric("Throughput (Mbit/s)", Throughput, axis="report", better=1),
}

NMSE_SPLIT = ("nmse_estimation_db", "nmse_feedback_db", "nmse_upsampling_db")
DEFAULT_METRICS = ("nmse_db", *NMSE_SPLIT, "gcs", "sgcs", "spectral_efficiency")
# A metric's name with `_p1` to `_p99` before its unit, or at its end.
_PERCENTILE = re.compile(r"(.+)_p([1-9][0-9]?)(_db|_mbps|)")


def per_user_name(name: str) -> str:
    """The metric whose values a percentile is taken of. Any other name stands for itself."""
    return match[1] + match[3] if (match := _PERCENTILE.fullmatch(name)) else name


def metric_named(name: str) -> Metric:
    """A built-in metric, a percentile, or else a metric of the user's own. The scenario has checked the name."""
    metric = METRICS.get(per_user_name(name), Metric(per_user_name(name), OwnMetric))
    if not (match := _PERCENTILE.fullmatch(name)):
        return metric
    percentile = int(match[2])
    ending = "th" if 10 < percentile < 14 else {1: "st", 2: "nd", 3: "rd"}.get(percentile % 10, "th")
    label = qualified("Median" if percentile == 50 else f"{percentile}{ending}-percentile", metric.label)
    return replace(metric, label=label, percentile=percentile)


def qualified(word: str, label: str) -> str:
    """A label with a word in front, such as "Median throughput" or "Median NMSE"."""
    return f"{word} {label[0].lower() + label[1:] if label.partition(' ')[0].istitle() else label}"


def in_decibels(name: str) -> bool:
    return per_user_name(name).endswith("_db")
