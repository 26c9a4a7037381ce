"""`csiloop import`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

_PRESETS = "csinet, dualnet, eigenvectors, sionna, sionna-response, quadriga, quadriga-paths or deepmimo"


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _flag(name: str, panel: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel, show_default=False)


_DATA, _PARTS, _SYSTEM, _PATHS = "The data", "Values in two variables", "The system", "Paths"
_CONVENTIONS, _CHECKS = "Conventions", "Checks"


def command(
    context: typer.Context,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="A MAT, HDF5, npz or npy file; or one for each user, or their folder."),
    ],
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
    downlink_imag: Annotated[str | None, _option(_PARTS, "VARIABLE", "The downlink's imaginary parts.")] = None,
    uplink_imag: Annotated[str | None, _option(_PARTS, "VARIABLE", "The uplink's.")] = None,
    downlink_phases: Annotated[str | None, _option(_PARTS, "VARIABLE", "The phases of the downlink's gains.")] = None,
    uplink_phases: Annotated[str | None, _option(_PARTS, "VARIABLE", "The uplink's.")] = None,
    gain_unit: Annotated[str | None, _option(_PARTS, "UNIT", "With phases: amplitude, power or db.")] = None,
    phase_unit: Annotated[str | None, _option(_PARTS, "UNIT", "With phases: rad or deg.")] = None,
    panel: Annotated[str | None, _option(_SYSTEM, "RxC[x2]", "Rows x columns, and x2 if cross-polarised.")] = None,
    spacing_khz: Annotated[float | None, _option(_SYSTEM, "KHZ", "The subcarrier spacing.")] = None,
    subcarriers: Annotated[int | None, _option(_SYSTEM, "N", "The band: for paths, 624 if left out.")] = None,
    uplink_step: Annotated[int | None, _option(_SYSTEM, "1|2|4", "The uplink holds every n-th subcarrier.")] = None,
    downlink_ghz: Annotated[float | None, _option(_SYSTEM, "GHZ", "The downlink carrier: 2.14 if left out.")] = None,
    uplink_ghz: Annotated[float | None, _option(_SYSTEM, "GHZ", "The uplink carrier: 1.95 if left out.")] = None,
    slot_ms: Annotated[float | None, _option(_SYSTEM, "MS", "The time between snapshots: 1 if left out.")] = None,
    downlink_sinr_db: Annotated[str | None, _option(_SYSTEM, "VARIABLE", "Each user's SINR, for a layout.")] = None,
    uplink_sinr_db: Annotated[str | None, _option(_SYSTEM, "VARIABLE", "The uplink's.")] = None,
    uplink_headroom_db: Annotated[str | None, _option(_SYSTEM, "VARIABLE", "Each user's power headroom.")] = None,
    downlink_delays: Annotated[str | None, _option(_PATHS, "VARIABLE", "The delays of the downlink's paths.")] = None,
    uplink_delays: Annotated[str | None, _option(_PATHS, "VARIABLE", "The uplink's, if they differ.")] = None,
    delay_axes: Annotated[str | None, _option(_PATHS, "A,B,...", "Their axes, if not in the gains' order.")] = None,
    delay_unit: Annotated[str | None, _option(_PATHS, "s|us|ns", "Their unit: seconds if left out.")] = None,
    centered: Annotated[bool | None, _flag("--centered", _CONVENTIONS, "Gains or taps are those at mid-band.")] = None,
    fft_order: Annotated[bool | None, _flag("--fft-order", _CONVENTIONS, "The carrier comes first.")] = None,
    uplink_fft_order: Annotated[
        bool | None, _flag("--uplink-fft-order/--no-uplink-fft-order", _CONVENTIONS, "If the uplink differs in that.")
    ] = None,
    drop_guards: Annotated[bool | None, _flag("--drop-guards", _CONVENTIONS, "Leave out empty subcarriers.")] = None,
    align_delays: Annotated[
        bool | None, _flag("--align-delays", _CONVENTIONS, "Move each first arrival to zero, and its uplink as far.")
    ] = None,
    align_uplink: Annotated[bool | None, _flag("--align-uplink", _CONVENTIONS, "Align the uplink by itself.")] = None,
    port_order: Annotated[
        str | None, _option(_CONVENTIONS, "A,B,C", "How ports are numbered, slowest first: pol,column,row if left out.")
    ] = None,
    uplink_port_order: Annotated[str | None, _option(_CONVENTIONS, "A,B,C", "The uplink's, if it differs.")] = None,
    conjugate: Annotated[bool | None, _flag("--conjugate", _CONVENTIONS, "The data has the opposite sign.")] = None,
    conjugate_uplink: Annotated[
        bool | None, _flag("--conjugate-uplink", _CONVENTIONS, "The uplink's sign is opposite to the downlink's.")
    ] = None,
    offset: Annotated[float | None, _option(_CONVENTIONS, "X", "The stored value that stands for zero.")] = None,
    content: Annotated[
        str | None, _option(_CONVENTIONS, "KIND", "band; or taps (truncated) or precoders, which serve only codecs.")
    ] = None,
    accept: Annotated[
        list[str] | None, _option(_CHECKS, "CHECK", "The data really is as this check finds it. Repeatable.")
    ] = None,
    picture: Annotated[
        Path | None, _option(_CHECKS, "FILE.png", "Draw both links' power by subcarrier, delay and beam.")
    ] = None,
) -> None:
    """Turn your own channels into a channel file. With no options, list what the file holds."""
    from ..channels.importing import import_file
    from ..channels.importing.listing import default_output, describe_file

    options = {key: value for key, value in context.params.items() if value not in (None, (), [])}
    if options.keys() == {"files"}:
        typer.echo(describe_file(files))
        return
    options["out"] = out = out or default_output(files)
    import_file(options.pop("files"), **options)
    typer.echo(f"Wrote {out}. Use it with: csiloop run SCENARIO --channels {shlex.quote(str(out))}")
