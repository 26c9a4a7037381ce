"""What an import is told about the data, and the presets for well-known layouts."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from csiloop.components import Panel
from csiloop.components.core.errors import CsiloopError, unknown_name

from ...core.documents import validate
from ...core.settings import AnyCase, Settings
from ..base import LinkBudget
from ..settings import MOST_SUBCARRIERS, CarrierSettings
from ..store import Content

# The options that name a file's variables, or in Python hold the arrays themselves.
_LINK_PARTS = ("", "_delays", "_imag", "_phases")
ARRAYS = (*(link + part for link in ("downlink", "uplink") for part in _LINK_PARTS), *LinkBudget._fields)


def _sionna(last: str) -> dict[str, str]:
    """Sionna's axes. The ray tracer has no batch axis, and on the uplink the gNB may be the receiver."""
    down, up = (f"user,{ends},{last}|{ends},{last}" for ends in ("user,rx,gnb,port", "gnb,port,user,rx"))
    return {"axes": down, "uplink_axes": f"{down}|{up}"}


_QUADRIGA, _COEFF = {"port_order": "column,row,pol"}, {"downlink": "coeff", "downlink_delays": "delay"}
_TAPS = {"axes": "user,reim:angle:delay", "panel": "1x32", "spacing_khz": 625, "content": "taps"}
PRESETS: dict[str, dict[str, Any]] = {
    "csinet": _TAPS | {"downlink": "HT", "offset": 0.5},
    "dualnet": _TAPS | {"downlink": "Hur_down", "uplink": "Hur_up"},
    "eigenvectors": {
        "downlink": "W_train",
        "axes": "user,subband:port:reim",
        "panel": "2x8x2",
        "spacing_khz": 720,
        "content": "precoders",
    },
    "sionna": _sionna("path,time") | {"downlink": "a", "downlink_delays": "tau", "centered": True},
    "sionna-response": _sionna("time,subcarrier"),
    "quadriga": _QUADRIGA | {"axes": "rx,port,subcarrier,time|rx,port,subcarrier"},
    "quadriga-paths": _QUADRIGA | _COEFF | {"axes": "rx,port,path,time|rx,port,path"},
    "deepmimo": {"axes": "user,rx,port,subcarrier", "port_order": "pol,row,column"},
}

PORT_ORDER = ("pol", "column", "row")


def _panel(value: Any) -> Any:
    if isinstance(value, Panel):
        return value
    if not (match := re.fullmatch(r"(\d+)[x×](\d+)(?:[x×](\d+))?", str(value).strip().lower())):
        raise ValueError(f"write ROWSxCOLUMNS, or ROWSxCOLUMNSx2 if it is cross-polarised, not {value!r}")
    return Panel(*(int(size) for size in match.groups("1")))


def _port_order(value: Any) -> tuple[str, ...]:
    words = tuple(word.strip() for word in str(value).lower().split(","))
    words = words if "pol" in words else ("pol", *words)
    if sorted(words) != sorted(PORT_ORDER):
        raise ValueError(f"list pol, column and row once each, the slowest first, not {value!r}")
    return words


def _names(value: Any) -> tuple[str, ...]:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple | set) else str(value)
    return tuple(text.lower().replace("_", "-").replace(",", " ").split())


PortOrder = Annotated[tuple[str, ...], BeforeValidator(_port_order)]


class ImportOptions(Settings):
    """The options of an import, apart from its arrays. docs/how-to/your-channels.md describes each."""

    axes: str
    panel: Annotated[Panel, BeforeValidator(_panel)]
    spacing_khz: float = Field(ge=1, le=10_000)
    uplink_axes: str | None = None
    delay_axes: str | None = None
    port_order: PortOrder = PORT_ORDER
    uplink_port_order: PortOrder | None = None
    subcarriers: int | None = Field(None, ge=2, le=MOST_SUBCARRIERS)
    uplink_step: Literal[1, 2, 4] | None = None
    downlink_ghz: float = CarrierSettings().downlink_ghz
    uplink_ghz: float = CarrierSettings().uplink_ghz
    slot_ms: float = Field(1, gt=0)
    delay_unit: Annotated[Literal["s", "us", "ns"], AnyCase] = "s"
    gain_unit: Annotated[Literal["amplitude", "power", "db"] | None, AnyCase] = None
    phase_unit: Annotated[Literal["rad", "deg"] | None, AnyCase] = None
    centered: bool = False
    fft_order: bool = False
    uplink_fft_order: bool | None = None
    drop_guards: bool = False
    align_delays: bool = False
    align_uplink: bool = False
    conjugate: bool = False
    conjugate_uplink: bool = False
    offset: float = 0
    content: Annotated[Content, AnyCase] = "band"
    keep_duplicates: bool = False
    accept: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()


def preset_values(preset: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """A preset's options. Its uplink axes go only with its own axes, so they are left out if others are `given`."""
    if preset is not None and preset.lower() not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    values = PRESETS[preset.lower()] if preset else {}
    return {key: value for key, value in values.items() if key != "uplink_axes" or "axes" not in given}


def as_flags(options: dict[str, Any]) -> str:
    """Options as they are typed on the command line."""
    return shlex.join(word for key, value in options.items() for word in ("--" + key.replace("_", "-"), str(value)))


def checked_options(values: dict[str, Any]) -> ImportOptions:
    examples = {"axes": "--axes user,rx,port,subcarrier", "spacing_khz": "--spacing-khz 15", "panel": "--panel 4x8"}
    missing = [key for key in examples if key not in values]
    if missing and values.keys() <= ImportOptions.model_fields.keys():
        raise CsiloopError(
            f"the import needs {', '.join(missing)}, as in {' '.join(map(examples.__getitem__, missing))}"
        )
    return validate(ImportOptions, values)
