"""One feedback chain: from a sounding to what the gNB holds."""

import inspect
from typing import TYPE_CHECKING, Any, NamedTuple, get_type_hints

import numpy as np
from pydantic import create_model

from csiloop.components import CsiloopError, PilotGrid, make_codec, make_upsampler
from csiloop.components.core.arrays import phasor
from csiloop.components.factory import method_class
from csiloop.components.precoders import subband_precoders

from ..core.documents import validate
from ..core.runtime import load_keras
from ..core.settings import Settings
from ..scenario.schema import FeedbackSettings, MethodSettings, Setup, built_in
from ..signals.sounding import Sounding

if TYPE_CHECKING:
    from csiloop.components import Codec, Upsampler

UNQUANTIZED_COMPLEX_BITS = 64


class Report(NamedTuple):
    """One report at the gNB: `decoded` [user, rx or layer, port, frequency] and its `payload` [user, bit].

    `distortion` [user] is the variance that coding added. The lossless `perfect` codec's payload is not built.
    """

    decoded: np.ndarray
    payload: np.ndarray | None
    distortion: np.ndarray | float = 0.0


class Csi(NamedTuple):
    """What the gNB holds: `channel` [user, rx, port, subcarrier] or `precoders` [user, layer, port, subband].

    `decoded` is the report before upsampling, and `bits` what it took on the uplink (NaN for a genie).
    """

    channel: np.ndarray | None
    precoders: np.ndarray | None
    decoded: np.ndarray
    payload: np.ndarray | None
    bits: float

    @property
    def held(self) -> np.ndarray:
        return self.decoded if self.channel is None else self.channel


def ue_precoders(pilots: np.ndarray, grid: PilotGrid, feedback: FeedbackSettings, rank: int) -> np.ndarray:
    """What a precoder codec is given: [user, rx, port, pilot] -> [user, layer, port, subband]."""
    return subband_precoders(on_common_subcarriers(pilots, grid), feedback.subbands(grid)[0], rank, feedback.average)


def on_common_subcarriers(pilots: np.ndarray, grid: PilotGrid) -> np.ndarray:
    """Undoes the turn that each user's mean delay gives ports on other subcarriers, as a UE's timing loop does."""
    if not any(grid.port_offsets) or grid.pilots < 2:
        return pilots
    turn = np.angle((pilots[..., 1:] * pilots[..., :-1].conj()).sum(axis=(1, 2, 3), dtype=complex))
    # Delays are positive, but for estimation error around zero.
    turn = np.where(turn > np.pi / 2, turn - 2 * np.pi, turn)
    offsets = np.array(grid.port_offsets) - np.mean(grid.port_offsets)
    return pilots * phasor(-np.outer(turn / grid.pilot_step, offsets))[:, None, :, None]


class FeedbackChain:
    """The codec and upsampler of a setup. `layers` lets chains share the ones that they have in common."""

    def __init__(self, setup: Setup, layers: dict[Any, Any] | None = None) -> None:
        load_keras()
        self.setup, self.grid, self.genie = setup, setup.grid, setup.genie
        self._layers = {} if layers is None else layers
        self.pilot_subbands, self.subbands = setup.feedback.subbands(self.grid)
        self.reports = self._class("codec", setup.codec).reports if setup.codec else "channel"
        self.is_lossless = setup.codec is None or setup.codec.name == "perfect"

    def __call__(self, sounding: Sounding, rank: int = 1) -> Csi:
        if self.genie:
            return self.hold(sounding, Report(sounding.truth, None), rank)
        if self.is_lossless:
            return self.hold(sounding, Report(sounding.pilots, None), rank)
        payload = self.codec(rank).encode(self.source(sounding, rank))
        return self.hold(sounding, self.decode(payload, sounding.uplink, rank), rank)

    def codec(self, rank: int = 1) -> "Codec":
        if self.setup.codec is None:
            raise CsiloopError("a genie has no codec")
        if self.reports == "channel":
            return self._layer("codec", self.setup.codec, self.grid.pilots, rx_antennas=self.setup.ue.antennas)
        if len(set(self.pilot_subbands)) <= self.pilot_subbands[-1]:
            raise CsiloopError("a subband holds no pilot; use wider subbands or denser pilots")
        return self._layer("codec", self.setup.codec, int(self.pilot_subbands[-1]) + 1, rank=rank)

    @property
    def upsampler(self) -> "Upsampler | None":
        return self._layer("upsampler", self.setup.upsampler, self.grid) if self.setup.upsampler else None

    @property
    def needs_uplink(self) -> bool:
        return any(self._class(kind, method).needs_uplink for kind, method in self.setup.methods.items())

    def basis_period(self, rank: int) -> int:
        """k, for a codec that sends its basis only with every k-th report."""
        return 1 if self.is_lossless else getattr(self.codec(rank), "basis_period", 1)

    def bits(self, rank: int = 1, reusing_basis: bool = False) -> float:
        """The uplink bits of one full report, or their mean over a basis period."""
        if self.genie:
            return np.nan
        codec: Any = self.codec(rank)
        return (codec.mean_bits if reusing_basis and self.basis_period(rank) > 1 else codec.num_bits) + self._ssb_bits

    def source(self, sounding: Sounding, rank: int = 1) -> np.ndarray:
        """What the codec is given."""
        if self.reports == "channel":
            return sounding.pilots
        return ue_precoders(sounding.pilots, self.grid, self.setup.feedback, rank)

    def decode(
        self, payload: np.ndarray, uplink: np.ndarray | None, rank: int, basis: np.ndarray | None = None
    ) -> Report:
        """The gNB's side. With `basis`, the bits of the last full report, `payload` is an update."""
        codec: Any = self.codec(rank)
        decoded = codec.decode(payload, uplink) if basis is None else codec.decode_update(payload, basis)
        distortion = codec.distortion(payload) if self.reports == "channel" else np.zeros(len(payload))
        return Report(decoded, payload, distortion)

    def hold(self, sounding: Sounding, report: Report, rank: int) -> Csi:
        decoded, payload, distortion = report
        bits = self.bits(rank) if payload is None else payload.shape[1] + self._ssb_bits
        if self.reports == "precoders":
            return Csi(None, decoded, decoded, payload, bits)
        if self.genie:
            return Csi(decoded, None, decoded, None, bits)
        channel = self._upsample(decoded, sounding, sounding.noise_var + distortion, sounding.ssb)
        return Csi(channel, None, decoded, payload, bits)

    def upsample_clean(self, sounding: Sounding) -> np.ndarray:
        """The band from exact downlink pilots and the uplink as it is, [user, rx, port, subcarrier]."""
        ssb = None
        if self.grid.ssb:
            ssb = np.array(self.grid.ssb_beam, np.complex64) @ sounding.truth[..., list(self.grid.ssb)]
        return self._upsample(sounding.clean_pilots, sounding, 0.0, ssb)

    @property
    def _ssb_bits(self) -> int:
        tones = len(self.grid.ssb) if self.setup.upsampler else 0
        return UNQUANTIZED_COMPLEX_BITS * self.setup.ue.antennas * tones

    def _upsample(self, pilots: np.ndarray, sounding: Sounding, noise_var: Any, ssb: np.ndarray | None) -> np.ndarray:
        if (upsampler := self.upsampler) is not None:
            uplink = sounding.uplink if upsampler.needs_uplink else None
            return upsampler.estimate(pilots, uplink, noise_var, sounding.uplink_noise_var, ssb)
        grid, pilots = self.grid, on_common_subcarriers(pilots, self.grid)
        centres = np.array(grid.downlink) + np.mean(grid.port_offsets or 0) + grid.paired / 2
        return pilots[..., np.searchsorted((centres[1:] + centres[:-1]) / 2, np.arange(grid.subcarriers))]

    @staticmethod
    def _class(kind: str, method: MethodSettings) -> Any:
        from csiloop.components import Codec, Upsampler

        cls = type(method.name) if method.is_ready else method_class(kind, method.name)
        base = Codec if kind == "codec" else Upsampler
        if not (inspect.isclass(cls) and issubclass(cls, base)):
            raise CsiloopError(f"{kind} {method.label} is not a subclass of csiloop.components.{base.__name__}")
        return cls

    def _layer(self, kind: str, method: MethodSettings, shape: Any, **streams: int) -> Any:
        """`shape` is a codec's number of frequencies or an upsampler's grid."""
        panel = self.setup.gnb.panel
        streams = {name: count for name, count in streams.items() if count > 1}
        key = (kind, repr(method), panel, shape, *streams.items())
        if key in self._layers:
            return self._layers[key]
        cls = self._class(kind, method)
        if not method.is_ready:
            options = _typed_options(cls, method) if built_in(kind, method.name) else method.options
            make: Any = make_codec if kind == "codec" else make_upsampler
            layer = make(method.name, panel, shape, method.checkpoint, **(options | streams))
        else:
            layer = method.name
            if method.options or method.checkpoint:
                raise CsiloopError(f"{method.label} is a ready layer, so it takes no options; give its class instead")
            if (layer.panel, layer.frequencies if kind == "codec" else layer.grid) != (panel, shape):
                raise CsiloopError(f"{method.label} was made for another panel or band; give its class instead")
        if kind == "codec" and layer.streams != max(streams.values(), default=1):
            raise CsiloopError(f"{method.label} reports {layer.streams} streams; link.rank or ue.antennas must agree")
        return self._layers.setdefault(key, layer)


def _typed_options(cls: Any, method: MethodSettings) -> dict[str, Any]:
    """A built-in method's options, checked against its constructor's annotations."""
    hints = get_type_hints(cls.__init__)
    fields: dict[str, Any] = {name: (hints.get(name, Any), ...) for name in method.options}
    return dict(validate(create_model("Options", __base__=Settings, **fields), method.options))
