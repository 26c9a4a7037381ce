"""Telling the user what an import understood, and what in the data looks wrong."""

from dataclasses import dataclass, field

import numpy as np

from csiloop.components.core.grid import PREFIX_FRACTION

from ..base import CLASS_EDGES_S, CLASS_NAMES
from ..store import ChannelFile
from .options import ImportOptions

_SERVES = {
    "taps": "Truncated delay taps: the file serves codecs only, and is scored on these taps with any offset removed.",
    "precoders": "Eigenvectors: the file serves precoder codecs only, scored by GCS and SGCS.",
}


@dataclass
class Findings:
    """What the passes over the users gather. `profile` [tap] sums their delay profiles."""

    users: int
    zero: int = 0
    nan: int = 0
    duplicates: int = 0
    reciprocal: int = 0
    delay_spreads_s: list[np.ndarray] = field(default_factory=list)
    first_arrivals_s: list[np.ndarray] = field(default_factory=list)
    profile: np.ndarray = field(default_factory=lambda: np.zeros(()))
    notes: list[str] = field(default_factory=list)


def summarize(file: ChannelFile, read: list[str], options: ImportOptions, findings: Findings) -> str:
    carrier, given = file.carrier, options.model_fields_set

    def marked(text: str, option: str) -> str:
        return text if option in given else f"{text} (assumed)"

    duplicates = f"{findings.duplicates:,} duplicate" + (" (kept)" if options.keep_duplicates else "")
    band = marked(f"{carrier.width} subcarriers", "subcarriers" if findings.first_arrivals_s else "axes")
    uplink = marked(f"uplink at {carrier.uplink_ghz:g} GHz", "uplink_ghz") if file.has_uplink else "no uplink"
    lines = [
        *(("Read", text) for text in read),
        (
            "Users",
            f"{len(file):,} kept of {findings.users:,}: {findings.zero:,} all-zero, {findings.nan:,} NaN, {duplicates}",
        ),
        (
            "Antennas",
            f"a {file.panel} panel with ports by {', '.join(options.port_order)}; {file.rx_antennas} at the UE",
        ),
        ("Band", f"{band} at {carrier.spacing_khz:.10g} kHz"),
        ("Carriers", f"{marked(f'downlink at {carrier.downlink_ghz:g} GHz', 'downlink_ghz')}, {uplink}"),
    ]
    if len(file.times_s) > 1:
        lines.append(("Snapshots", f"{len(file.times_s)}, " + marked(f"{options.slot_ms:g} ms apart", "slot_ms")))
    lines.append(("Scale", "each user and link to unit mean power, so path loss is removed"))
    if file.content != "precoders":
        lines += _delay_lines(findings, carrier.spacing_hz, file.content == "taps")
    if findings.reciprocal:
        advice = "FDD links do not share their phases, so this flatters every method that reads the uplink."
        lines.append(("Warning", f"The uplink equals the downlink for {findings.reciprocal:,} users. {advice}"))
    lines += [("Note", note) for note in (*findings.notes, _SERVES.get(file.content)) if note]
    return "\n".join(f"{label:<10}{text}" for label, text in lines)


def _delay_lines(findings: Findings, spacing_hz: float, truncated: bool) -> list[tuple[str, str]]:
    spreads_s = np.concatenate(findings.delay_spreads_s)
    counts = np.bincount(np.digitize(spreads_s, CLASS_EDGES_S), minlength=len(CLASS_NAMES))
    classes = ", ".join(f"{count:,} {name}" for name, count in zip(CLASS_NAMES, counts, strict=True))
    lines = [("Delays", f"median RMS spread {1e9 * np.median(spreads_s):,.0f} ns; users by class: {classes}")]
    if findings.first_arrivals_s:
        first_s = np.median(np.concatenate(findings.first_arrivals_s))
        if abs(first_s) > 0.05 * PREFIX_FRACTION / spacing_hz:
            advice = "A UE synchronises to it: --align-delays moves it to zero."
            lines.append(("Warning", f"The first path typically arrives after {1e9 * first_s:,.0f} ns. {advice}"))
        return lines

    shares, taps = findings.profile / findings.profile.sum(), len(findings.profile)
    half = (taps + 1) // 2
    if truncated:
        return [*lines, ("Energy", f"{shares[:half].sum():.1%} in the first {half} of the {taps} taps that were kept")]
    # The window leaks a path at zero delay into the last two taps.
    early, positive, negative = shares[: min(32, half)].sum(), shares[3:half].sum(), shares[half:-2].sum()
    kept = f"{early + shares[max(half, taps - 2) :].sum():.1%} in the first {min(32, half)} of {taps} delay taps"
    lines.append(("Energy", f"{kept}; {negative:.1%} at negative delays"))
    if negative > max(0.02, 3 * positive):
        advice = "If the data uses the opposite FFT direction or sign, import it again with --conjugate."
        lines.append(("Warning", f"The paths seem to arrive before zero delay. {advice}"))
    elif taps >= 16 and np.median(shares) > 0.5 / taps:
        advice = "Check which axis is the subcarrier axis."
        lines.append(("Warning", f"The energy is spread over all delays, as in noise. {advice}"))
    return lines
