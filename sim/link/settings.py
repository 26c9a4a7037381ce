"""The scenario's `link` table."""

from collections.abc import Hashable
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, WrapValidator

from ..channels.settings import LONGEST_MS
from ..core.settings import AnyCase, Settings

SUBCARRIERS_PER_RB = 12
SYMBOLS_PER_SLOT = 14
DMRS_SYMBOLS = 2
DMRS_PORTS = 8


def is_users_own(precoder: Any) -> bool:
    """Whether a precoder is a function, or names one as `module:function`."""
    return callable(precoder) or (isinstance(precoder, str) and ":" in precoder)


def _built_in_or_own(precoder: Any, check_built_in: Any) -> Any:
    if not isinstance(precoder, Hashable) and callable(precoder):
        raise ValueError("a precoder object must be hashable; wrap it in a function")
    return precoder if is_users_own(precoder) else check_built_in(precoder)


Precoder = Annotated[
    Literal["zf", "rzf", "slnr", "random"], AnyCase, WrapValidator(_built_in_or_own), PlainSerializer(lambda name: name)
]


class LinkSettings(Settings):
    snr_db: float = Field(10, ge=-50, le=50)
    """Total transmit power per resource element times mean element gain, over noise, before beamforming."""
    users: int = Field(1, ge=1, le=32)
    """Users in a cell. For throughput, the scheduler serves as many of them together as pays, on up to 8 layers."""
    rank: int = Field(1, ge=1, le=4)
    """Layers per user. For throughput it is the limit: each UE reports a rank, and the gNB serves it or a lower one."""
    precoder: Precoder = "rzf"
    """How users are kept apart. A lone user gets its eigenvectors (MRT); `random` ignores the reports.
    Or [your own](your-models.md#precoders), as `module:function`."""
    prg: Annotated[Literal[2, 4, "wideband", "subcarrier"], AnyCase] = 2
    """Resource blocks that share one precoder. `subcarrier` is a bound, which NR cannot send."""
    report_period_ms: float = Field(5, gt=0, le=LONGEST_MS)
    """BLER and throughput: the time between reports, and between CSI-RS."""
    report_delay_ms: float = Field(4, ge=0, le=LONGEST_MS)
    """BLER and throughput: the time from a CSI-RS to the first slot that uses its report."""
    warm_up_ms: float | None = Field(None, ge=0, le=LONGEST_MS)
    """BLER and throughput: the time that is served but not scored, rounded up to whole report periods. Left out, none
    for BLER, and for throughput 60 ms at the default timing, or 100 ms if any chain predicts. Drawn channels then
    get the snapshots that this needs."""
    control_symbols: int = Field(2, ge=0, le=3)
    """BLER and throughput: symbols of each slot that carry control."""
    receiver: Annotated[Literal["dmrs", "ideal"], AnyCase] = "dmrs"
    """BLER and throughput: the UE estimates its channel and interference from DM-RS, or knows them."""
    decoding: Annotated[Literal["tables", "ldpc"], AnyCase] = "tables"
    """Throughput: EESM and BLER tables, or the full LDPC chain for every block."""
    target_bler: float = Field(0.1, ge=0.01, le=0.5)
    """Throughput: the share of first transmissions that the outer loop lets fail."""
    cqi: Annotated[Literal["subband", "wideband"], AnyCase] = "subband"
    """Throughput: whether the UE adds a CQI for each subband, so that users can be given different subbands."""
    round_trip_ms: float = Field(8, gt=0, le=1000)
    """Throughput: the time from a block to the first slot in which the gNB can act on its ACK or NACK."""
    harq_transmissions: int = Field(4, ge=1, le=8)
    """Throughput: the most transmissions of one block. 1 turns HARQ off."""
    harq_processes: int | None = Field(None, ge=1, le=32)
    """Throughput: the most blocks that a user has in flight. Left out, enough to fill the round trip."""
    mcs: int = Field(13, ge=0, le=27)
    """BLER: the fixed MCS, from the 256QAM table of TS 38.214."""
    min_errors: int = Field(100, ge=1, le=10**9)
    """BLER: a point stops once it has lost this many blocks, or has run out of users."""

    @property
    def data_symbols(self) -> int:
        return SYMBOLS_PER_SLOT - self.control_symbols - DMRS_SYMBOLS

    def prg_subcarriers(self, band: int) -> int:
        """The width of one PRG in a band of `band` subcarriers. The last PRG may be short."""
        if isinstance(self.prg, int):
            return min(band, SUBCARRIERS_PER_RB * self.prg)
        return band if self.prg == "wideband" else 1
