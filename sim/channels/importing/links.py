"""One link of the user's data, checked against the options and brought to csiloop's conventions."""

import math

import numpy as np

from csiloop.components import CsiloopError, Panel
from csiloop.components.core.arrays import phasor, power
from csiloop.components.core.transforms import from_beams

from ..base import Link
from ..paths import Paths
from .axes import LAST_AXES, Layout
from .measures import first_arrival_s, used_band
from .options import PORT_ORDER, ImportOptions

_SECONDS = {"s": 1, "us": 1e-6, "ns": 1e-9}


class RawLink:
    """Responses, delay taps or path gains in `values`, with the `delays` of paths."""

    def __init__(self, name: Link, values: Layout, delays: Layout | None, options: ImportOptions) -> None:
        self.name, self.values, self.delays, self.options = name, values, delays, options
        is_uplink = name == "uplink"
        self.port_order = (is_uplink and options.uplink_port_order) or options.port_order
        self.conjugated = options.conjugate != (is_uplink and options.conjugate_uplink)
        self.fft_order = options.fft_order
        if is_uplink and options.uplink_fft_order is not None:
            self.fft_order = options.uplink_fft_order
        # The DFT of taps that are centred on the carrier is in FFT order too.
        self.fft_order = self.fft_order or (options.centered and values.has("delay"))
        self.step = (is_uplink and values.has("subcarrier") and options.uplink_step) or 1
        self.spacing_hz = 1e3 * options.spacing_khz * self.step
        # The subcarriers that taps or paths are expanded to, those that `drop_guards` keeps, and an empty one to fill.
        self.expanded, self.used, self.nulls = values.shape[4], slice(None), np.zeros(0, int)
        self._check_layout()

    def _check_layout(self) -> None:
        values, delays, panel = self.values, self.delays, self.options.panel
        _, _, rx, ports, count = values.shape
        axes = "--axes" if self.name == "downlink" else "--uplink-axes"
        if not any(map(values.has, LAST_AXES)):
            raise CsiloopError(f"{values} needs a subcarrier, delay or path axis; check {axes}")
        if ports != panel.ports:
            raise CsiloopError(
                f"{values} has {ports} ports, but a {panel} panel has {panel.ports}; check {axes} and --panel"
            )
        if rx > 8:
            raise CsiloopError(f"{values} has {rx} UE antennas, and the most is 8; check {axes}")
        if delays and not values.has("path"):
            raise CsiloopError(f"{values} has delays but no path axis; check {axes}")
        if delays is None:
            if values.has("path"):
                raise CsiloopError(
                    f"{values} holds paths, so it needs its delays: give --{self.name}-delays"
                    + "; for a response of Sionna's, --preset sionna-response" * values.has("gnb")
                )
            if values.variable.kind == "real" and not values.has("reim"):
                raise CsiloopError(
                    f"{values} is real; give its other half with --{self.name}-imag or --{self.name}-phases,"
                    " or name the axis of its real and imaginary parts reim"
                )
            if count < 2:
                raise CsiloopError(f"{values} has one subcarrier (DeepMIMO's default); export the whole band")
        elif delays.variable.kind != "real" or delays.shape[4] != count:
            raise CsiloopError(f"{delays} must hold a real delay for each of the {count} paths of {values}")
        elif values.has("angle"):
            raise CsiloopError(f"{values} holds paths, which are given per port and not per angle")
        elif any(size not in (1, full) for size, full in zip(delays.shape, values.shape, strict=True)):
            raise CsiloopError(f"the delays {delays} do not go with {values}")

    def __str__(self) -> str:
        named = f"{self.name} " * (not self.values.label.startswith(self.name)) + str(self.values)
        return f"{named} with delays {self.delays}" if self.delays else named

    @property
    def shares_delays(self) -> bool:
        """Whether these are paths whose delays are the same for all of a user's antennas and snapshots."""
        return self.delays is not None and self.delays.shape[1:4] == (1, 1, 1)

    @property
    def width(self) -> int:
        """The number of subcarriers that `response` gives."""
        return len(range(self.expanded)[self.used])

    def read(self, users: slice) -> tuple[np.ndarray, np.ndarray | None]:
        """Some users as they are stored, less the offset: complex [user, time, rx, port, n], and delays in seconds."""
        values, offset = self.values.read(users), self.options.offset
        values = values - (offset + 1j * offset * np.iscomplexobj(values)) if offset else values
        values = values.astype(np.result_type(values.dtype, np.complex64), copy=False)
        if self.delays is None:
            return values, None
        delays_s = self.delays.read(users).astype(float) * _SECONDS[self.options.delay_unit]
        # Unused paths are padded with no gain at any delay, or with NaN for both.
        padding = ~np.isfinite(delays_s) & (np.isnan(values) | (values == 0))
        if self.options.gain_unit == "db":
            # Padding with zeros reads as 0 dB at zero delay, which only a first path can really be.
            unit = ((values == 1) & (delays_s == 0)).all(axis=(1, 2, 3), keepdims=True)
            padding |= unit & (np.arange(values.shape[4]) > 0)
        values = np.where(padding, 0, np.where(np.isfinite(delays_s), values, np.nan))
        used = (values != 0).any(axis=_shared_axes(delays_s), keepdims=True)
        return values, np.where(used & np.isfinite(delays_s), delays_s, 0)

    def drop_guards(self, response: np.ndarray) -> None:
        """From now on, keeps only the subcarriers that are in use in this `response`."""
        self.used, self.nulls = used_band(response)

    def paths(self, gains: np.ndarray, delays_s: np.ndarray) -> Paths:
        """Paths with one row of delays for each user, or else for each of its antennas and snapshots."""
        gains = self._in_port_order(gains.conj() if self.conjugated else gains)
        if not self.shares_delays:
            delays_s = self._in_port_order(np.broadcast_to(delays_s, gains.shape))
            gains = gains.reshape(-1, 1, 1, 1, gains.shape[-1])
        delays_s = delays_s.reshape(len(gains), -1)
        if self.options.centered:
            turns = delays_s * self.spacing_hz * (self.expanded // 2)
            gains = gains * phasor(2 * np.pi * (turns % 1))[:, None, None, None]
        return Paths(gains, delays_s)

    def response(self, values: np.ndarray, delays_s: np.ndarray | None) -> np.ndarray:
        """The link on ascending subcarriers: complex64 [user, time, rx, port, n] -> [..., subcarrier]."""
        if delays_s is not None:
            response = self.paths(values, delays_s).response(self.spacing_hz, np.arange(self.expanded))
            return response.reshape(*values.shape[:4], -1)
        response = self._in_port_order(values)
        response = np.fft.fft(response, self.expanded) if self.values.has("delay") else response
        response = (np.fft.fftshift(response, -1) if self.fft_order else response)[..., self.used]
        if len(self.nulls):
            response = response.copy()
            response[..., self.nulls] = (response[..., self.nulls - 1] + response[..., self.nulls + 1]) / 2
        response = response.conj() if self.conjugated else response
        return _channel_with_eigenvectors(response) if self.options.content == "precoders" else response

    def first_arrival_s(self, values: np.ndarray, delays_s: np.ndarray | None) -> np.ndarray:
        """When each user's first path arrives at the first snapshot, [user]. Without delays, it is estimated."""
        if delays_s is None:
            return first_arrival_s(self.response(values[:, :1], None)[:, 0], self.spacing_hz)
        delays_s, powers = path_powers(values[:, :1], delays_s[:, :1])
        return np.where(powers > 0, delays_s, np.inf).min(axis=1)

    def _in_port_order(self, values: np.ndarray) -> np.ndarray:
        """[user, time, rx, their port or angle, n] -> [user, time, rx, port, n]."""
        if self.port_order != PORT_ORDER:
            values = values[:, :, :, port_numbers(self.options.panel, self.port_order).ravel()]
        return from_beams(values, self.options.panel) if self.values.has("angle") else values


def port_numbers(panel: Panel, order: tuple[str, ...]) -> np.ndarray:
    """The number of each element when ports are counted in this order, slowest first: [pol, column, row]."""
    sizes = dict(zip(PORT_ORDER, (panel.polarizations, panel.columns, panel.rows), strict=True))
    numbers = np.arange(panel.ports).reshape([sizes[name] for name in order])
    return numbers.transpose([order.index(name) for name in PORT_ORDER])


def single_precision(values: np.ndarray) -> np.ndarray:
    """complex64 with each user's largest part at 1, which keeps channels of any strength in range: [user, ...]."""
    parts = np.ascontiguousarray(values).view(values.real.dtype)
    inner = tuple(range(1, parts.ndim))
    peak = np.maximum(parts.max(axis=inner, keepdims=True), -parts.min(axis=inner, keepdims=True))
    with np.errstate(all="ignore"):
        return (parts / np.where(peak == 0, 1, peak)).astype(np.float32, copy=False).view(np.complex64)


def path_powers(gains: np.ndarray, delays_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The delays and the powers of everything that a user receives, each [user, n]."""
    powers = power(gains).sum(axis=_shared_axes(delays_s), keepdims=True, dtype=float)
    shape = (len(gains), math.prod(powers.shape[1:]))
    return delays_s.reshape(shape), powers.reshape(shape)


def _shared_axes(delays_s: np.ndarray) -> tuple[int, ...]:
    """Those of the time, rx and port axes along which the delays are the same."""
    return tuple(axis for axis in (1, 2, 3) if delays_s.shape[axis] == 1)


def _channel_with_eigenvectors(precoders: np.ndarray) -> np.ndarray:
    """H such that HᴴH has these eigenvectors, the first layer strongest: [..., layer, port, subband]."""
    norms = np.sqrt(power(precoders).sum(axis=-2, keepdims=True))
    strengths = np.float32(0.5) ** np.arange(precoders.shape[-3], dtype=np.float32)[:, None, None]
    return precoders.conj() * (strengths / np.where(norms > 0, norms, 1))
