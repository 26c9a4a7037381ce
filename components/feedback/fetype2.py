"""The further enhanced Type II port selection codebook of Release 17, which Release 19 takes to 64 ports."""

from math import ceil

import numpy as np

from ..core.catalog import SELECTION_PORTS
from ..core.errors import CsiloopError
from ..core.geometry import Panel
from .bits import width_for
from .etype2 import DelayCompression
from .nr.beams import BeamSelection, check_choice
from .nr.coefficients import CoefficientFormat, EType2Pmi
from .nr.etype2_report import check_subbands
from .nr.fields import FieldReader, Widths

# Table 5.2.2.2.7-1: the delays M, the share of the ports α, and the share of the coefficients β.
COMBINATIONS = {
    1: (1, 3 / 4, 1 / 2),
    2: (1, 1, 1 / 2),
    3: (1, 1, 3 / 4),
    4: (1, 1, 1),
    5: (2, 1 / 2, 1 / 2),
    6: (2, 3 / 4, 1 / 2),
    7: (2, 1, 1 / 2),
    8: (2, 1, 3 / 4),
}
# The combinations that each number of ports bars.
BARRED = {4: (1, 6), 8: (), 12: (1, 6), 16: (), 24: (), 32: (7, 8), 48: (8,), 64: (8,)}


def port_panel(codec: str, panel: Panel, ports: int | None) -> Panel:
    """The panel that stands for so many beamformed `ports`, or for as many as `panel` has."""
    if ports is not None and panel.polarizations == 2:
        panel = panel if ports == panel.ports else Panel(1, ports // 2, 2)
    if panel.polarizations != 2 or panel.ports not in SELECTION_PORTS:
        sizes = ", ".join(map(str, SELECTION_PORTS))
        raise CsiloopError(f"{codec} needs two polarizations and {sizes} ports, not a {panel} panel")
    return panel


class FeType2(DelayCompression):
    """A few coefficients on ports that the gNB has precoded with a beam and a delay each (TS 38.214 5.2.2.2.7).

    Reports are weights of those `ports`; left out, there are as many as the panel has. `frequencies` is N3,
    `combination` is paramCombination-r17, and `delay_window` is N: the second delay, if there is one, lies below it.
    """

    # The simulator sends such a codec's UE a CSI-RS of its own.
    selects_ports = True

    def __init__(
        self,
        panel: Panel,
        frequencies: int,
        rank: int = 1,
        combination: int = 2,
        delay_window: int = 2,
        ports: int | None = None,
    ) -> None:
        panel = port_panel("fetype2", panel, ports)
        ports = panel.ports
        allowed = [number for number in COMBINATIONS if number not in BARRED[ports]]
        check_choice("fetype2", "combination", combination, allowed, f"on {ports} ports")
        ranks = (1, 2) if (ports, combination) == (4, 5) else (1, 2, 3, 4)
        check_choice("fetype2", "rank", rank, ranks, f"in combination {combination} on {ports} ports")
        check_subbands("fetype2", frequencies)
        if COMBINATIONS[combination][0] > frequencies:
            raise CsiloopError(f"fetype2 combination {combination} has two delays, so it needs two subbands or more")
        super().__init__(panel, FeType2Format(panel, frequencies, rank, combination, delay_window))
        self.combination, self.delay_window, self.ports = combination, delay_window, ports
        self.delay_count = COMBINATIONS[combination][0]


class FeType2Format(CoefficientFormat):
    """The report of TS 38.212 Tables 6.3.2.1.2-2B and -5B. All layers have the delays 0 and `window` + 1."""

    def __init__(self, panel: Panel, subbands: int, rank: int, combination: int, delay_window: int) -> None:
        delay_count, port_share, coefficient_share = COMBINATIONS[combination]
        ports = round(port_share * panel.ports)  # K_1
        self._offsets = max(1, min(delay_window, subbands) - 1)
        self._offset_bits = width_for(delay_window - 1) if delay_count > 1 else 0
        self._strongest_bits = width_for(ports * delay_count)
        layer_limit = ceil(coefficient_share * ports * delay_count)
        super().__init__(BeamSelection(panel, ports // 2, of_ports=True), subbands, rank, delay_count, layer_limit)
        # The gNB has moved each port's paths to delay 0. The strongest coefficient may have either delay, so the other
        # lies before or after it. The gap keeps those on one side from seeming to be near those on the other.
        reach = self._offsets if delay_count > 1 else 0
        if 6 * reach < subbands:  # with fewer subbands, this would save little
            self.searched_delays = np.r_[0 : reach + 1, [-1] * reach, subbands - reach : subbands].astype(int)
        if delay_count > 1:
            places, offsets = np.arange(len(self.searched_delays)), 1 + np.arange(reach)[:, None]
            self.windows = (places == 0) | (places == offsets) | (places == len(places) - offsets)

    def write(self, pmi: EType2Pmi) -> np.ndarray:
        """The search counts delays from the strongest one, and the report from the earlier one."""
        late = (pmi.delays[..., -1] != pmi.window[:, None] + 1) & (self.delay_count > 1)
        bitmap, amplitudes, phases = (
            np.where(late[..., None, None], x[:, :, ::-1], x) for x in (pmi.bitmap, pmi.amplitudes, pmi.phases)
        )
        strongest = pmi.strongest + self.rows * late
        return super().write(pmi._replace(strongest=strongest, bitmap=bitmap, amplitudes=amplitudes, phases=phases))

    def _head_fields(self, pmi: EType2Pmi, count: np.ndarray) -> list[tuple[np.ndarray, Widths]]:
        group_0 = (pmi.window, self._offset_bits), (pmi.strongest, self._strongest_bits)
        return [*self.selection.fields(pmi.rotation, pmi.beams), *group_0, (pmi.reference, 4)]

    def _read_head(self, reader: FieldReader, count: np.ndarray) -> dict[str, np.ndarray]:
        rotation, ports = self.selection.read(reader)
        window = reader.read(self._offset_bits) % self._offsets
        return {
            "rotation": rotation,
            "beams": ports,
            "window": window,
            "delays": np.multiply.outer(window + 1, np.tile(np.arange(self.delay_count), (self.rank, 1))),
            "strongest": reader.read(self._strongest_bits, self.rank),
            "reference": reader.read(4, self.rank),
            "doppler": np.zeros((len(count), self.rank), int),
        }

    def _head_bits(self, count: np.ndarray) -> int:
        return self.selection.num_bits + self._offset_bits + self.rank * (self._strongest_bits + 4)

    def _priorities(self, delays: np.ndarray) -> np.ndarray:
        return np.arange(self.delay_count * self.rows).reshape(self.delay_count, self.rows)

    def _sends_bitmap(self, count: np.ndarray) -> np.ndarray:
        """A full bitmap is left out. Only ranks 1 and 2 may have that many coefficients."""
        return count < self._cells
