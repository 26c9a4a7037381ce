"""Fits a scenario's system tables to its channel file or Sionna model object."""

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..channels.store import open_channel_file
from ..core.documents import Document
from .csi_rs import is_nr_band

_STILL_APPLY = ("channel.file", "channel.users", "channel.slots", "layout.enabled")


def replaced_by_file(key: str) -> bool:
    """Whether a channel file leaves this dotted key with no effect."""
    return key.partition(".")[0] in ("gnb", "carrier", "ue", "channel", "layout") and key not in _STILL_APPLY


def adopt_file(document: Mapping[str, Any]) -> Document:
    """The document with the panel, band, carriers and snapshots of its `channel.file`, and pilots that they allow.

    `channel.users` and `channel.slots`, if they are there, cap the file's.
    """
    path = _table(document, "channel").get("file")
    if not isinstance(path, str | Path):
        # A Sionna model object has no uplink to sound.
        by_name = isinstance(_table(document, "channel").get("model", ""), str)
        return dict(document) if by_name else _merged(document, {"srs": {"enabled": False}})
    file = open_channel_file(path)
    changes: Document = file.tables | {"csi_rs": {}, "srs": {}, "ssb": {}}
    for key in ("users", "slots"):
        if (cap := _table(document, "channel").get(key)) is not None:
            changes["channel"][key] = min(cap, changes["channel"][key]) if isinstance(cap, int) else cap

    # The file's antennas replace the UE's panel, which might not hold them.
    changes["ue"] |= {"rows": 1, "columns": None, "polarizations": None}
    own_sinrs = _table(document, "layout").get("enabled")
    if own_sinrs is True and not file.has_budget:
        raise ValueError(
            f"layout.enabled needs each user's SINR, and {file.path.name} has none; import them with"
            " --downlink-sinr-db, or set layout.enabled = false"
        )
    if own_sinrs is None and file.has_budget:
        _tell_once(f"{file.path.name} has each user's SINR, which only layout.enabled = true uses: using equal SNRs.")

    ideal = str(_table(document, "csi_rs").get("mode")).lower() == "ideal"
    if file.content != "band":
        changes["csi_rs"] = {"mode": "ideal", "row": None, "step": 1, "virtual_pilots": 0}
        changes["srs"] = {"comb": 1, "ports": 1}
        changes["ssb"] = {"enabled": False}
        changes["feedback"] = {"subband_subcarriers": 1}
    elif not ideal and not is_nr_band(file.carrier.width, file.carrier.spacing_khz):
        band = f"{file.carrier.width} subcarriers at {file.carrier.spacing_khz:.10g} kHz"
        _tell_once(f"{file.path.name} has {band}, which NR has no grid for: using the ideal comb.")
        changes["csi_rs"] = {"mode": "ideal", "row": None}
        changes["srs"] = {"ports": 1}

    if not file.has_uplink:
        changes["srs"]["enabled"] = False
    else:
        known = file.uplink_subcarriers
        if known.stop < file.carrier.width:
            changes["srs"]["subcarriers"] = known.stop
        if known.step == 4 or (known.step == 2 and _table(document, "srs").get("comb") == 1):
            changes["srs"]["comb"] = known.step
        if file.uplink_antennas < file.rx_antennas:
            changes["srs"] |= {"antennas": "first", "ports": 1}
    return _merged(document, changes)


def _merged(document: Mapping[str, Any], changes: Document) -> Document:
    # What is not a table is left for validation to refuse.
    tables = [name for name in changes if isinstance(document.get(name, {}), Mapping | BaseModel)]
    return dict(document) | {name: _table(document, name) | changes[name] for name in tables}


def file_refusal(path: Path | None, reports: str, upsamples: bool) -> str | None:
    """Why a chain whose codec reports the "channel" or "precoders" cannot run on this file, if it cannot."""
    if path is None:
        return None
    content = open_channel_file(path).content
    if content == "precoders" and (reports == "channel" or upsamples):
        return f"{path.name} holds eigenvectors, not channels, so it serves only precoder codecs"
    if content == "taps" and upsamples:
        return f"{path.name} holds truncated delay taps, not a full band, so it serves only codecs"
    return None


def _table(document: Mapping[str, Any], name: str) -> Document:
    table = document.get(name)
    if isinstance(table, BaseModel):
        return table.model_dump(exclude_unset=True)
    return dict(table) if isinstance(table, Mapping) else {}


@functools.cache
def _tell_once(notice: str) -> None:
    logging.getLogger("csiloop").warning(notice)
