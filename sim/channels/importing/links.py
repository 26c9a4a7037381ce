"""One link of the user's data, checked against the options and turned into the channel file's datasets."""

import numpy as np

from csiloop.components import CsiloopError
from csiloop.components.core.arrays import phasor, power, rms
from csiloop.components.core.transforms import from_beams

from ..paths import Paths
from .axes import LAST_AXES, Layout
from .options import ImportOptions

_SECONDS = {"s": 1, "us": 1e-6, "ns": 1e-9}


class RawLink:
    """Responses, delay taps or path gains in `values`, with the `delays` of paths."""

    def __init__(self, values: Layout, delays: Layout | None, options: ImportOptions) -> None:
        self.values, self.delays, self.options = values, delays, options
        _, _, rx, ports, count = values.shape
        if not any(map(values.has, LAST_AXES)):
            raise CsiloopError(f"{values} needs a subcarrier, delay or path axis")
        if ports != options.panel.ports:
            raise CsiloopError(
                f"{values} has {ports} ports, but a {options.panel} panel has {options.panel.ports};"
                " check the order of the axes, and the panel"
            )
        if rx > 8:
            raise CsiloopError(f"{values} has {rx} UE antennas, and the most is 8; check the order of the axes")
        if values.has("path") != (delays is not None):
            raise CsiloopError(
                f"{values} has delays but no path axis" if delays else f"{values} holds paths, so it needs its delays"
            )
        if delays is None:
            if values.variable.kind == "real" and not values.has("reim"):
                raise CsiloopError(f"{values} is real; name the axis of its real and imaginary parts reim")
            if count < 2:
                raise CsiloopError(f"{values} has one subcarrier (DeepMIMO's default); export the whole band")
        elif delays.variable.kind != "real" or delays.shape[4] != count:
            raise CsiloopError(f"{delays} must hold a real delay for each of the {count} paths of {values}")
        elif values.has("angle"):
            raise CsiloopError(f"{values} holds paths, which are given per port and not per angle")
        elif any(size not in (1, full) for size, full in zip(delays.shape, values.shape, strict=True)):
            raise CsiloopError(f"the delays {delays} do not go with {values}")

    @property
    def shares_delays(self) -> bool:
        """Whether these are paths whose delays are the same for all of a user's antennas and snapshots."""
        return self.delays is not None and self.delays.shape[1:4] == (1, 1, 1)

    def read(self, users: slice) -> tuple[np.ndarray, np.ndarray | None]:
        """complex64 [user, time, rx, port, n], each user's peak at 1 or less, and delays in seconds that broadcast."""
        values = self.values.read(users, self.options.offset)
        values = values.astype(np.result_type(values.dtype, np.complex64), copy=False)
        delays_s = None
        if self.delays is not None:
            delays_s = self.delays.read(users).astype(float) * _SECONDS[self.options.delay_unit]
            # Unused paths are padded with no gain at any delay, or with NaN for both.
            padding = ~np.isfinite(delays_s) & (np.isnan(values) | (values == 0))
            values = np.where(padding, 0, np.where(np.isfinite(delays_s), values, np.nan))
            used = (values != 0).any(axis=tuple(axis for axis in (1, 2, 3) if delays_s.shape[axis] == 1), keepdims=True)
            delays_s = np.where(used & np.isfinite(delays_s), delays_s, 0)
        # Scaling before the cast keeps channels of any strength inside single precision.
        parts = np.ascontiguousarray(values).view(values.real.dtype)
        peak = np.abs(parts).max(axis=(1, 2, 3, 4), keepdims=True)
        with np.errstate(all="ignore"):
            parts = (parts / np.where(peak == 0, 1, peak)).astype(np.float32, copy=False)
        return parts.view(np.complex64), delays_s

    def in_port_order(self, values: np.ndarray) -> np.ndarray:
        """[user, time, rx, their port or angle, n] -> [user, time, rx, port, n]."""
        options, panel = self.options, self.options.panel
        sizes = {"pol": panel.polarizations, "column": panel.columns, "row": panel.rows}
        if options.port_order != tuple(sizes):
            ports = np.arange(panel.ports).reshape([sizes[name] for name in options.port_order])
            values = values[:, :, :, ports.transpose([options.port_order.index(name) for name in sizes]).ravel()]
        return from_beams(values, panel) if self.values.has("angle") else values

    def paths(self, gains: np.ndarray, delays_s: np.ndarray, subcarriers: int) -> Paths:
        """Paths with one row of delays for each user, or else for each of its antennas and snapshots."""
        gains = self.in_port_order(gains.conj() if self.options.conjugate else gains)
        if not self.shares_delays:
            delays_s = self.in_port_order(np.broadcast_to(delays_s, gains.shape))
            gains = gains.reshape(-1, 1, 1, 1, gains.shape[-1])
        delays_s = delays_s.reshape(len(gains), -1)
        if self.options.centered:
            turns = delays_s * 1e3 * self.options.spacing_khz * (subcarriers // 2)
            gains = gains * phasor(2 * np.pi * (turns % 1))[:, None, None, None]
        return Paths(gains, delays_s)

    def response(self, values: np.ndarray, delays_s: np.ndarray | None, subcarriers: int) -> np.ndarray:
        """At unit mean power: [user, time, rx, port, subcarrier]."""
        if delays_s is not None:
            paths = self.paths(values, delays_s, subcarriers)
            response = paths.response(1e3 * self.options.spacing_khz, np.arange(subcarriers))
            response = response.reshape(*values.shape[:4], subcarriers)
        else:
            response = self.in_port_order(values)
            response = np.fft.fft(response, subcarriers) if self.values.has("delay") else response[..., :subcarriers]
            response = response.conj() if self.options.conjugate else response
        if self.options.content == "precoders":
            response = _channel_with_eigenvectors(response)
        return response * (1 / rms(response))


def _channel_with_eigenvectors(precoders: np.ndarray) -> np.ndarray:
    """H such that HᴴH has these eigenvectors, the first layer strongest: [..., layer, port, subband]."""
    norms = np.sqrt(power(precoders).sum(axis=-2, keepdims=True))
    strengths = np.float32(0.5) ** np.arange(precoders.shape[-3], dtype=np.float32)[:, None, None]
    return precoders.conj() * (strengths / np.where(norms > 0, norms, 1))
