"""What keys and their values are called in figures."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..scenario.mathtext import plain, with_math
from ..scores.catalog import metric_named

CLASS_TITLES = {
    "all": "All users",
    "low": "Low delay spread",
    "medium": "Medium delay spread",
    "high": "High delay spread",
}
_CLASS_TICKS = {"all": "All users", "low": "Low (< 0.5 µs)", "medium": "Medium", "high": "High (> 1 µs)"}
_KEY_LABELS = {
    "bits": "Feedback bits per report",
    "group": "Delay spread",
    "chain": "",
    "metric": "",
    "link.snr_db": "SNR (dB)",
    "link.users": "Co-scheduled users",
    "link.prg": "PRG (RB)",
    "csi_rs.snr_db": "CSI-RS SNR (dB)",
    "csi_rs.step": "Pilot spacing $D$",
    "csi_rs.density": "CSI-RS density",
    "csi_rs.virtual_pilots": "Virtual pilots $P$",
    "upsampler.threshold": "Threshold $R$",
    "srs.snr_db": "SRS SNR (dB)",
    "srs.age_ms": "SRS age (ms)",
    "ssb.gap_ms": "SSB gap (ms)",
    "channel.speed_kmh": "Speed (km/h)",
    "channel.delay_spread_ns": "Delay spread (ns)",
    "channel.timing_offset_ns": "Timing offset (± ns)",
    "channel.delay_mismatch_ns": "Delay mismatch (ns RMS)",
    "channel.angle_mismatch_deg": "Angle mismatch (° RMS)",
    "channel.unshared_path_fraction": "Share of unshared paths",
}


@dataclass(frozen=True)
class Labels:
    """Each label is marked up for Matplotlib. `given` is the figure's `labels`, and `metrics` are the study's."""

    given: Mapping[str, str]
    metrics: Collection[str]

    def key(self, key: str) -> str:
        if key in self.metrics:
            return self.tick("metric", key)
        name = plain(key.rpartition(".")[2].replace("_", " ").capitalize())
        return self._given_or(key, _KEY_LABELS.get(key, name))

    def tick(self, key: str, value: Any) -> str:
        if key in ("metric", "group"):
            return self._given_or(value, plain(metric_named(value).label if key == "metric" else _CLASS_TICKS[value]))
        text = f"{value:g}" if isinstance(value, float) else str(value)
        return self._given_or(text, plain(text) if isinstance(value, str) else text.replace("-", "−", text[0] == "-"))

    def value(self, key: str, value: Any) -> str:
        """A value that has to stand without its axis, as a panel's title or in a legend."""
        if key == "group":
            return self._given_or(value, CLASS_TITLES[value])
        if key == "chain" or (isinstance(value, str) and not value.isdigit()):
            return self.tick(key, value)
        if with_unit := re.fullmatch(r"(.*) \(([A-Za-z/]+)\)", self.key(key)):
            return f"{with_unit[1]} = {self.tick(key, value)} {with_unit[2]}"
        return f"{self.key(key)} = {self.tick(key, value)}"

    def _given_or(self, name: str, default: str) -> str:
        return with_math(self.given[name.lower()]) if name.lower() in self.given else default
