"""Telling the user what an import understood, and what it assumed."""

from dataclasses import dataclass, field

import numpy as np

from csiloop.components.core.grid import PREFIX_FRACTION

from ..base import CLASS_EDGES_S, CLASS_NAMES
from ..store import ChannelFile
from .links import RawLink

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
    first_arrival_s: float = 0
    read_order: list[str] = field(default_factory=list)
    profile: np.ndarray = field(default_factory=lambda: np.zeros(()))
    notes: list[str] = field(default_factory=list)


def summarize(file: ChannelFile, links: list[RawLink], findings: Findings) -> str:
    """The lines that an import prints."""
    downlink, options, notes = links[0], links[0].options, list(findings.notes)
    carrier, given = file.carrier, options.model_fields_set

    def marked(text: str, option: str) -> str:
        return text if option in given else f"{text} (assumed)"

    duplicates = f"{findings.duplicates:,} duplicate" + (" (kept)" if options.keep_duplicates else "")
    band = marked(f"{carrier.width} subcarriers", "axes" if downlink.values.has("subcarrier") else "subcarriers")
    band += f" at {carrier.spacing_khz:.10g} kHz"
    for link in links:
        if link.width < link.expanded:
            band += f"; the {link.name}'s {link.used.start} to {link.used.stop - 1} of {link.expanded} are in use"
        if len(link.nulls):
            notes.append(f"The {link.name}'s empty subcarrier at the carrier is the mean of its two neighbours.")
        if link is not downlink and link.width != carrier.width and options.uplink_step is None:
            notes.append(f"The uplink's {link.width} subcarriers are taken to have the downlink's spacing.")
    uplink = marked(f"uplink at {carrier.uplink_ghz:g} GHz", "uplink_ghz") if file.has_uplink else "no uplink"
    lines = [
        *(("Read", str(text)) for text in (*findings.read_order, *links)),
        (
            "Users",
            f"{len(file):,} kept of {findings.users:,}: {findings.zero:,} all-zero, {findings.nan:,} NaN, {duplicates}",
        ),
        (
            "Antennas",
            f"a {file.panel} panel with ports by {', '.join(options.port_order)}; {file.rx_antennas} at the UE",
        ),
        ("Band", band),
        ("Carriers", f"{marked(f'downlink at {carrier.downlink_ghz:g} GHz', 'downlink_ghz')}, {uplink}"),
    ]
    if len(file.times_s) > 1:
        lines.append(("Snapshots", f"{len(file.times_s)}, " + marked(f"{options.slot_ms:g} ms apart", "slot_ms")))
    lines.append(("Scale", "each user and link to unit mean power, so path loss is removed"))
    if file.has_budget:
        lines.append(("SINRs", "kept for each user; a scenario uses them with layout.enabled = true"))
    if file.content != "precoders":
        lines += _delay_lines(findings, downlink)
    if findings.reciprocal:
        advice = "FDD links do not share their phases, so this flatters every method that reads the uplink."
        lines.append(("Warning", f"The uplink equals the downlink for {findings.reciprocal:,} users. {advice}"))
    lines += [("Note", note) for note in (*notes, _SERVES.get(file.content)) if note]
    return "\n".join(f"{label:<10}{text}" for label, text in lines)


def _delay_lines(findings: Findings, downlink: RawLink) -> list[tuple[str, str]]:
    spreads_s = np.concatenate(findings.delay_spreads_s)
    counts = np.bincount(np.digitize(spreads_s, CLASS_EDGES_S), minlength=len(CLASS_NAMES))
    classes = ", ".join(f"{count:,} {name}" for name, count in zip(CLASS_NAMES, counts, strict=True))
    lines = [("Delays", f"median RMS spread {1e9 * np.median(spreads_s):,.0f} ns; users by class: {classes}")]
    options, first_s = downlink.options, findings.first_arrival_s
    if options.align_delays:
        lines.append(("Aligned", f"each user's first path, typically at {1e9 * first_s:,.0f} ns, is now at zero delay"))
    elif (downlink.delays or options.centered) and abs(first_s) > 0.05 * PREFIX_FRACTION / downlink.spacing_hz:
        advice = "A UE synchronises to it: --align-delays moves it to zero."
        lines.append(("Note", f"The first path typically arrives after {1e9 * first_s:,.0f} ns. {advice}"))
    if downlink.delays:
        return lines

    shares, taps = findings.profile / findings.profile.sum(), len(findings.profile)
    half = (taps + 1) // 2
    if options.content == "taps":
        return [*lines, ("Energy", f"{shares[:half].sum():.1%} in the first {half} of the {taps} taps that were kept")]
    # The window leaks a path at zero delay into the last two taps.
    early, negative = shares[: min(32, half)].sum(), shares[half:-2].sum()
    kept = f"{early + shares[max(half, taps - 2) :].sum():.1%} in the first {min(32, half)} of {taps} delay taps"
    lines.append(("Energy", f"{kept}; {negative:.1%} at negative delays"))
    if taps >= 16 and np.median(shares) > 0.5 / taps:
        advice = "Check which axis is the subcarrier axis."
        lines.append(("Warning", f"The energy is spread over all delays, as in noise. {advice}"))
    return lines
