"""A picture of an import's sample: each link's power by subcarrier, by delay and by beam."""

import io
import textwrap
from pathlib import Path

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import power
from csiloop.components.core.transforms import to_beams

from ...core.files import write_file
from ..responses import delay_profile
from .checks import Sample

_MARK = "csiloop import"
_FLOOR_DB = -30


def require_free(path: Path) -> None:
    """Refuses a name that is not a PNG's, or that is taken by anything but an earlier picture of an import."""
    if path.suffix.lower() != ".png":
        raise CsiloopError(f"the name of the picture ends in .png, and {path.name} does not")
    if path.is_file() and not path.is_symlink():
        with open(path, "rb") as file:
            if (start := file.read(128)).startswith(b"\x89PNG") and f"Software\0{_MARK}".encode() in start:
                return
    if path.exists() or path.is_symlink():
        raise CsiloopError(f"{path} exists, and is not a picture of an import; choose another --picture")


def draw(path: Path, samples: list[Sample], title: str) -> None:
    """One row of panels for each link, and in a panel one line for each user, sorted by the downlink's best beam."""
    from matplotlib.figure import Figure

    figure = Figure((12, 1 + 2.8 * len(samples)), layout="constrained")
    figure.suptitle(textwrap.fill(title, 140, break_on_hyphens=False), fontsize=10, parse_math=False)
    order = np.argsort(_by_beam(samples[0]).argmax(axis=1), kind="stable")
    panels = figure.subplots(len(samples), 3, squeeze=False, sharey=True)
    for sample, row in zip(samples, panels, strict=True):
        band, panel = sample.band[..., : sample.width], sample.link.options.panel
        count = band.shape[-1]
        half_us = 0.5e6 / sample.link.spacing_hz
        start_us = -2 * half_us * (count // 2 + 0.5) / count
        views = {
            "Subcarrier": (power(band).mean(axis=(1, 2)), (-0.5, count - 0.5)),
            "Delay (µs)": (np.fft.fftshift(delay_profile(band), -1), (start_us, start_us + 2 * half_us)),
            "Beam, by column and then by row": (_by_beam(sample), (-panel.columns / 2, panel.columns / 2)),
        }
        for ax, (label, (powers, span)) in zip(row, views.items(), strict=True):
            level_db = 10 * np.log10(np.maximum(powers / powers.max(axis=1, keepdims=True), 1e-9))[order]
            image = ax.imshow(level_db, aspect="auto", interpolation="nearest", vmin=_FLOOR_DB, vmax=0)
            image.set_extent((*span, len(order) - 0.5, -0.5))
            ax.set_xlabel(label)
        row[0].set(ylabel=f"{sample.link.name.capitalize()}: {len(order)} of the users", yticks=[])
        row[1].axvline(0, color="white", linewidth=0.6, linestyle=":")
    # All links share one range of delays, which holds most of their power.
    reach_us = max(
        1e6 * each.tap_s * (4 + np.abs(each.profile[0][each.profile[1].mean(axis=0) > 1e-3]).max(initial=0))
        for each in samples
    )
    reach_us = min(1.5 * reach_us, 0.5e6 / samples[0].link.spacing_hz)
    for row in panels:
        row[1].set_xlim(-reach_us, reach_us)
    figure.colorbar(image, ax=panels, label="Power below the user's peak (dB)")
    figure.savefig(content := io.BytesIO(), format="png", dpi=100, metadata={"Software": _MARK})
    require_free(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, content.getvalue())


def _by_beam(sample: Sample) -> np.ndarray:
    """The power of both polarisations in each DFT beam, with broadside in the middle, [user, beam]."""
    panel = sample.link.options.panel
    powers = (
        power(to_beams(sample.band, panel)).mean(axis=(1, 3)).reshape(len(sample.band), -1, panel.columns, panel.rows)
    )
    return np.fft.fftshift(powers.sum(axis=1), (1, 2)).reshape(len(powers), -1)
