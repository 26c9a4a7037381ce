"""The methods by name. Reading the catalogue loads no Keras, so a mistyped scenario is refused at once."""

from dataclasses import dataclass
from typing import Literal

Reports = Literal["channel", "precoders"]


@dataclass(frozen=True)
class Method:
    """Where a method's class is (`module:Class`, within its package) and the options that a scenario may give it."""

    location: str
    options: tuple[str, ...] = ()
    reports: Reports = "channel"
    learned: bool = False
    needs_uplink: bool = False


CODECS: dict[str, Method] = {}

UPSAMPLERS: dict[str, Method] = {}
