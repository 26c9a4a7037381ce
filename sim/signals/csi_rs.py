"""The non-zero-power CSI-RS of TS 38.211 7.4.1.5."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from csiloop.components import CsiloopError

from ..core.seeding import stream
from .reference import ReferenceSignal
from .sequences import gold_qpsk

SYMBOLS_PER_SLOT = 14
# Resources fill symbols 5 to 12 of a slot, clear of the control region and the first DM-RS.
_FIRST_SYMBOL, _USABLE_SYMBOLS = 5, 8
_TIME_COVERS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
# Densities that are proposed for large arrays, and that no release has yet. A row that allows 0.5 takes them too.
SPARSE_DENSITIES = (1 / 3, 1 / 4, 1 / 6, 1 / 8)


def comb_blocks(period: int, occasion: int) -> slice:
    """The resource blocks that a comb sounds at this `occasion`, if it takes a `period` of them to sound all.

    Each period has a pseudo-random order of its own, which is the same in every run. In a regular order, a late path
    would look exactly like an early one with another Doppler shift.
    """
    order = stream(0, "comb order", occasion // period).permutation(period)
    return slice(int(order[occasion % period]), None, period)


def read_density(value: Any) -> float:
    """A density as people type it: 0.25, "1/3", 0.333 or 0.17."""
    try:
        pilots, _, blocks = str(value).partition("/")
        typed = float(pilots) / float(blocks or 1)
    except (ValueError, ZeroDivisionError):
        typed = math.nan
    for density in (3.0, 1.0, 0.5, *SPARSE_DENSITIES):
        # Only thirds and sixths have to be rounded, to two decimals or more.
        if abs(typed - density) <= (0.0034 if density in (1 / 3, 1 / 6) else 0):
            return density
    raise ValueError(f'density is 1, 0.5, "1/3", "1/4", "1/6" or "1/8" (or 3 for one port), not {value!r}')


def joined_ports(resources: int, ports_each: int, rows_each: int | None = None) -> np.ndarray:
    """The panel's number for each port of each joined resource (7.4.1.5.3), [resource, port].

    Under "method1" a resource serves a block of columns. Under "method2" it serves `rows_each` rows of every column.
    """
    block = rows_each or ports_each // 2
    return np.arange(resources * ports_each).reshape(-1, resources, block).swapaxes(0, 1).reshape(resources, -1)


def is_nr_band(subcarriers: int, spacing_khz: float) -> bool:
    return subcarriers >= 12 and spacing_khz in (15, 30, 60, 120)


class Row(NamedTuple):
    """A row of Table 7.4.1.5.3-1, packed into the lowest subcarriers and into adjacent symbols."""

    ports: int
    cdm_size: int
    groups_per_symbol: int
    densities: tuple[float, ...]

    @property
    def symbols(self) -> int:
        return max(1, self.ports // (2 * self.groups_per_symbol))

    def allows(self, density: float) -> bool:
        return (0.5 if density in SPARSE_DENSITIES else density) in self.densities


ROWS = {
    1: Row(1, 1, 1, (3,)),
    2: Row(1, 1, 1, (1, 0.5)),
    3: Row(2, 2, 1, (1, 0.5)),
    4: Row(4, 2, 2, (1,)),
    5: Row(4, 2, 1, (1,)),
    6: Row(8, 2, 4, (1,)),
    7: Row(8, 2, 2, (1,)),
    8: Row(8, 4, 2, (1,)),
    9: Row(12, 2, 6, (1,)),
    10: Row(12, 4, 3, (1,)),
    11: Row(16, 2, 4, (1, 0.5)),
    12: Row(16, 4, 4, (1, 0.5)),
    13: Row(24, 2, 3, (1, 0.5)),
    14: Row(24, 4, 3, (1, 0.5)),
    15: Row(24, 8, 3, (1, 0.5)),
    16: Row(32, 2, 4, (1, 0.5)),
    17: Row(32, 4, 4, (1, 0.5)),
    18: Row(32, 8, 4, (1, 0.5)),
}


class Placement(NamedTuple):
    """Where a port's CDM group starts in a resource block, and the port's cover.

    `symbol` counts only the symbols that carry CSI-RS.
    """

    subcarrier: int
    symbol: int
    cover: int


@dataclass(frozen=True)
class CsiRs:
    """As many resources of one `row` as `ports` need, over `resource_blocks`. Spare ports stay silent.

    `rows_each` is as in `joined_ports`. A comb that `moves` takes other resource blocks at each occasion.
    """

    ports: int
    resource_blocks: int
    density: float
    row: int
    rows_each: int | None = None
    moves: bool = False

    @classmethod
    def choose(cls, ports: int, resource_blocks: int, density: float, row: int | None = None) -> "CsiRs":
        """Without a `row`, takes the smallest row that holds the ports at this density, with its widest CDM."""
        if (density == 3 or row == 1) and (ports, density, row or 1) != (1, 3, 1):
            raise CsiloopError(f"csi_rs.density 3 and row 1 go together and carry one port; the panel has {ports}")
        if row is None:
            # A CDM pair needs two ports, so an odd number of ports gets a one-port resource each.
            needed = 1 if ports % 2 else ports / math.ceil(ports / 32)
            fitting = [n for n, option in ROWS.items() if option.ports >= needed and option.allows(density)]
            row = min(fitting, key=lambda n: (ROWS[n].ports, -ROWS[n].cdm_size))
        elif not ROWS[row].allows(density):
            raise CsiloopError(f"csi_rs.row {row} allows only density {ROWS[row].densities[0]}, not {density:.3g}")
        elif row > 2 and (ports % 2 or ROWS[row].ports < min(ports, 16 if ports > 32 else 32)):
            raise CsiloopError(f"csi_rs.row {row} has {ROWS[row].ports} ports, which does not suit {ports}")
        return cls(ports, resource_blocks, density, row)

    def split_by_rows(self, panel_rows: int) -> "CsiRs":
        """The same resources under port mapping "method2", on a panel of this many rows."""
        rows_each, left = divmod(panel_rows, self.resources)
        if self.resources == 1:
            return self
        # No panel of the standard gives a resource 3 rows or 5, whose CDM pairs would be of two kinds.
        if left or (rows_each > 1 and rows_each % 2) or self.ports % ROWS[self.row].ports:
            raise CsiloopError(
                f'csi_rs.port_mapping "method2" needs full resources with one row each or an even number, not '
                f"{self.resources} of {ROWS[self.row].ports} ports for {self.ports} ports in {panel_rows} rows"
            )
        return replace(self, rows_each=rows_each)

    @property
    def notices(self) -> list[str]:
        """A line if no release has this density, and one if the comb moves."""
        blocks = round(1 / self.density)
        sparse = f"CSI-RS density 1/{blocks} is beyond today's standard, whose sparsest is 0.5."
        moving = "A moving CSI-RS comb is beyond today's standard. The UE's filter settles in 10 to 15 reports."
        return [sparse] * (self.density in SPARSE_DENSITIES) + [moving] * self.moves

    @property
    def resources(self) -> int:
        return math.ceil(self.ports / ROWS[self.row].ports)

    @property
    def paired(self) -> bool:
        return ROWS[self.row].cdm_size > 1

    @property
    def pair_stride(self) -> int:
        """How far apart the panel numbers the ports of a CDM pair. With one row each, they are a column apart."""
        return self.resources if self.rows_each == 1 else 1

    @property
    def positions(self) -> range:
        """The subcarrier from which each pilot's port offsets count.

        Density 1/n takes every n-th resource block. A comb that moves takes all, over n occasions.
        """
        return range(0, 12 * self.resource_blocks, 12 if self.moves else round(12 / self.density))

    @property
    def elements(self) -> int:
        """The resource elements of all `positions`."""
        return self.resources * ROWS[self.row].ports * len(self.positions)

    def placements(self) -> list[Placement]:
        """Where each port sits in a resource block."""
        row = ROWS[self.row]
        if not self.paired:
            return [Placement(port % 12, port // 12, 0) for port in range(self.ports)]
        placements = []
        for place in np.argsort(joined_ports(self.resources, row.ports, self.rows_each), axis=None)[: self.ports]:
            resource, port = divmod(int(place), row.ports)
            group, cover = divmod(port, row.cdm_size)
            time, frequency = divmod(group, row.groups_per_symbol)
            placements.append(Placement(2 * frequency, resource * row.symbols + time * row.cdm_size // 2, cover))
        return placements


@functools.lru_cache(maxsize=32)
def csi_rs_signal(csi_rs: CsiRs, slot: int = 0, scrambling_id: int = 0) -> ReferenceSignal:
    """The grid that starts in `slot` of the frame. The ports of a CDM group share unit power on each element."""
    placements, size = csi_rs.placements(), ROWS[csi_rs.row].cdm_size
    width, length = min(size, 2), max(size // 2, 1)
    tones = max(place.subcarrier for place in placements) + width
    symbols = max(place.symbol for place in placements) + length
    pilots = len(csi_rs.positions)

    covers = np.zeros((tones, symbols, csi_rs.ports), np.complex64)
    for port, (subcarrier, symbol, cover) in enumerate(placements):
        code = np.outer([1, (-1) ** cover][:width], _TIME_COVERS[cover // 2, :length])
        covers[subcarrier : subcarrier + width, symbol : symbol + length, port] = code / np.sqrt(size)

    sequence = np.empty((tones, symbols, pilots), np.complex64)
    for index in range(symbols):
        later, symbol = divmod(index, _USABLE_SYMBOLS)
        count = SYMBOLS_PER_SLOT * (slot + later) + _FIRST_SYMBOL + symbol + 1
        c_init = (2**10 * count * (2 * scrambling_id + 1) + scrambling_id) % 2**31
        # In every row, the sequence index m' simply counts a port's elements along the band.
        sequence[:, index] = gold_qpsk(c_init, pilots * width).reshape(pilots, width).T[np.arange(tones) % width]
    return ReferenceSignal(np.add.outer(np.arange(tones), csi_rs.positions), covers, sequence)
