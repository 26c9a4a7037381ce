"""The metrics by name, and which score measures each."""

from dataclasses import dataclass

from .accuracy import ChannelError, Similarity, SpectralEfficiency
from .base import Score
from .compression import Compression
from .costs import Cost
from .downlink import Bler, Throughput


@dataclass(frozen=True)
class Metric:
    """A column of results, and the `score` that measures it. A name that ends in `_db` is 10·log10 of the mean.

    `axis` names a column of the results over which it varies. A `proportion` counts events among trials.
    """

    label: str
    score: type[Score]
    axis: str | None = None
    needs_channel: bool = False
    proportion: bool = False


METRICS = {
    "nmse_db": Metric("NMSE (dB)", ChannelError, needs_channel=True),
    "nmse_estimation_db": Metric("Estimation loss (dB)", ChannelError, needs_channel=True),
    "nmse_feedback_db": Metric("Feedback loss (dB)", ChannelError, needs_channel=True),
    "nmse_upsampling_db": Metric("Upsampling loss (dB)", ChannelError, needs_channel=True),
    "rho": Metric("CsiNet's ρ", ChannelError, needs_channel=True),
    "gcs": Metric("GCS", Similarity),
    "sgcs": Metric("SGCS", Similarity),
    "sgcs_layer": Metric("SGCS", Similarity, axis="layer"),
    "gcs_subcarrier": Metric("GCS per subcarrier", Similarity),
    "sgcs_subcarrier": Metric("SGCS per subcarrier", Similarity),
    "spectral_efficiency": Metric("Spectral efficiency (bit/s/Hz)", SpectralEfficiency),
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
    "bler": Metric("BLER", Bler, proportion=True),
    "throughput_mbps": Metric("Throughput (Mbit/s)", Throughput),
    "shannon_mbps": Metric("Shannon limit (Mbit/s)", Throughput),
    "achieved_bler": Metric("Achieved BLER", Throughput),
    "scheduled_users": Metric("Users served at once", Throughput),
    "reported_rank": Metric("Reported rank", Throughput),
    "served_rank": Metric("Served rank", Throughput),
    "residual_bler": Metric("BLER after HARQ", Throughput),
    "geometry_sinr_db": Metric("Geometry SINR (dB)", Throughput),
    "user_throughput_mbps": Metric("User throughput (Mbit/s)", Throughput),
    "user_throughput_p5_mbps": Metric("5th-percentile user throughput (Mbit/s)", Throughput),
}

NMSE_SPLIT = ("nmse_estimation_db", "nmse_feedback_db", "nmse_upsampling_db")
DEFAULT_METRICS = ("nmse_db", *NMSE_SPLIT, "gcs", "sgcs", "spectral_efficiency")


def in_decibels(metric: str) -> bool:
    return metric.endswith("_db")
