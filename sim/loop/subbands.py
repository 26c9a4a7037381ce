"""The subband sizes that NR allows on a band (TS 38.214 Table 5.2.1.4-2)."""

from typing import Any

from csiloop.components import PilotGrid

# NR has no subbands on a narrower band.
_FEWEST_RB = 24
_CODEBOOKS = ("type1", "type2", "etype2", "etype2-doppler", "fetype2")


def nr_subband_sizes(resource_blocks: int) -> tuple[int, int]:
    """The two sizes, in resource blocks. A band outside the table gets those of the nearest row."""
    return (4, 8) if resource_blocks <= 72 else (8, 16) if resource_blocks <= 144 else (16, 32)


def precoders_per_subband(grid: PilotGrid, span: int) -> int | None:
    """The smallest R for which precoders of `span` subcarriers make up a legal subband, if there is one."""
    return next((count for count in (1, 2) if _is_legal(grid, count * span)), None)


def subband_notices(name: str, codec: Any, grid: PilotGrid, span: int) -> list[str]:
    """A line for a 5G codebook on subbands that NR cannot configure, since its bits are then not the standard's."""
    resource_blocks, subband = grid.subcarriers // 12, span * getattr(codec, "precoders_per_subband", 1)
    if name.lower() == "fetype2" and codec.delay_count > 1:  # with two delays, Release 17 allows R = 2
        subband = span * (precoders_per_subband(grid, span) or 1)
    if name.lower() not in _CODEBOOKS or getattr(codec, "wideband", False):
        return []
    if resource_blocks < _FEWEST_RB:
        return [f"{name} on {resource_blocks} RB is not standard: below {_FEWEST_RB} RB, NR has only wideband Type I."]
    if _is_legal(grid, subband):
        return []
    allowed = " or ".join(map(str, nr_subband_sizes(resource_blocks)))
    return [f"{name} with subbands of {subband / 12:g} RB is not standard: on {resource_blocks} RB, NR has {allowed}."]


def _is_legal(grid: PilotGrid, subband_subcarriers: int) -> bool:
    return subband_subcarriers / 12 in nr_subband_sizes(grid.subcarriers // 12)
