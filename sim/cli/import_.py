"""`csiloop import`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

_PRESETS = "csinet, dualnet, eigenvectors, sionna, quadriga, quadriga-paths or deepmimo"


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _flag(name: str, panel: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel, show_default=False)


_DATA, _SYSTEM, _PATHS, _CONVENTIONS = "The data", "The system", "Paths", "Conventions"


def command(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A MAT (v5 or v7.3), HDF5, npz or npy file.")],
    out: Annotated[Path | None, _option(_DATA, "FILE", "The channel file to write. Left out, FILE's name.")] = None,
    preset: Annotated[str | None, _option(_DATA, "NAME", f"A known layout: {_PRESETS}.")] = None,
    downlink: Annotated[str | None, _option(_DATA, "VARIABLE", "The downlink's responses, taps or gains.")] = None,
    uplink: Annotated[str | None, _option(_DATA, "VARIABLE", "The uplink's; also OTHER_FILE:VARIABLE.")] = None,
    axes: Annotated[
        str | None,
        _option(
            _DATA,
            "A,B,...",
            "The axes in order, from user, time, rx, port or angle, subcarrier or delay or path, reim, and _ for one"
            " of length 1. Colons unpack an axis: user,reim:port:subcarrier.",
        ),
    ] = None,
    uplink_axes: Annotated[str | None, _option(_DATA, "A,B,...", "The uplink's axes, if they differ.")] = None,
    keep_duplicates: Annotated[bool | None, _flag("--keep-duplicates", _DATA, "Keep users that repeat.")] = None,
    panel: Annotated[str | None, _option(_SYSTEM, "RxC[x2]", "Rows x columns, and x2 if cross-polarised.")] = None,
    spacing_khz: Annotated[float | None, _option(_SYSTEM, "KHZ", "The subcarrier spacing.")] = None,
    subcarriers: Annotated[int | None, _option(_SYSTEM, "N", "The band: for paths, 624 if left out.")] = None,
    uplink_step: Annotated[int | None, _option(_SYSTEM, "1|2|4", "The uplink holds every n-th subcarrier.")] = None,
    downlink_ghz: Annotated[float | None, _option(_SYSTEM, "GHZ", "The downlink carrier: 2.14 if left out.")] = None,
    uplink_ghz: Annotated[float | None, _option(_SYSTEM, "GHZ", "The uplink carrier: 1.95 if left out.")] = None,
    slot_ms: Annotated[float | None, _option(_SYSTEM, "MS", "The time between snapshots: 1 if left out.")] = None,
    downlink_delays: Annotated[str | None, _option(_PATHS, "VARIABLE", "The delays of the downlink's paths.")] = None,
    uplink_delays: Annotated[str | None, _option(_PATHS, "VARIABLE", "The uplink's, if they differ.")] = None,
    delay_axes: Annotated[str | None, _option(_PATHS, "A,B,...", "Their axes, if not in the gains' order.")] = None,
    delay_unit: Annotated[str | None, _option(_PATHS, "s|us|ns", "Their unit: seconds if left out.")] = None,
    align_delays: Annotated[bool | None, _flag("--align-delays", _PATHS, "Move each first arrival to zero.")] = None,
    centered: Annotated[bool | None, _flag("--centered", _PATHS, "The gains are those at mid-band.")] = None,
    port_order: Annotated[
        str | None, _option(_CONVENTIONS, "A,B,C", "How ports are numbered, slowest first: pol,column,row if left out.")
    ] = None,
    conjugate: Annotated[bool | None, _flag("--conjugate", _CONVENTIONS, "The data has the opposite sign.")] = None,
    offset: Annotated[float | None, _option(_CONVENTIONS, "X", "The stored value that stands for zero.")] = None,
    content: Annotated[
        str | None, _option(_CONVENTIONS, "KIND", "band; or taps (truncated) or precoders, which serve only codecs.")
    ] = None,
) -> None:
    """Turn your own channels into a channel file. With no options, list what the file holds."""
    from ..channels.importing import import_file
    from ..channels.importing.listing import default_output, describe_file

    options = {key: value for key, value in context.params.items() if value is not None and key not in ("file", "out")}
    if not options and out is None:
        typer.echo(describe_file(file))
        return
    out = out or default_output(file)
    import_file(file, out=out, **options)
    typer.echo(f"Wrote {out}. Use it with: csiloop run SCENARIO --channels {shlex.quote(str(out))}")
