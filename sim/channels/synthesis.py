"""From rays to path gains: TR 38.901's steps 10 and 11.

Sionna's own generator forms every ray at every antenna pair and time. A planar panel's response factors into rows and
columns, so one small matrix product per path gives the same gains many times faster.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.constants import speed_of_light

from csiloop.components import Panel
from csiloop.components.core.arrays import phasor
from csiloop.components.core.chunks import chunk_slices

from ..core.seeding import stream
from .base import Link
from .paths import Paths
from .rays import Rays
from .settings import GnbSettings, UeSettings

# Gains are formed for about this many rays and snapshots at a time.
_CHUNK_RAYS, _CHUNK_SNAPSHOTS = 2**13, 256


class Arrays(NamedTuple):
    """The antennas at both ends. Their spacings are in wavelengths of `downlink_hz`, on both links."""

    gnb: GnbSettings
    ue: UeSettings
    downlink_hz: float


class _View(NamedTuple):
    """Rays in an array's own axes, [user, path, ray]: three direction cosines, and the polarisation's `turn` ψ."""

    forward: np.ndarray
    across: np.ndarray
    up: np.ndarray
    turn: np.ndarray


def link_paths(rays: Rays, arrays: Arrays, link: Link, carrier_hz: float, travel_m: np.ndarray) -> Paths:
    """One link's paths, with ray phases of its own and without path loss.

    The UE has moved `travel_m`, [time] or [user, time].
    """
    (users, paths, count), snapshots = rays.powers.shape, travel_m.shape[-1]
    travel_m = np.broadcast_to(travel_m, (users, snapshots))
    gains = np.empty((users, snapshots, arrays.ue.antennas, arrays.gnb.panel.ports, paths), np.complex64)
    for chunk in chunk_slices(users, _CHUNK_RAYS // (paths * count)):
        some = rays.take(chunk)
        turns = np.stack([stream(int(key), link).random((4, paths, count), np.float32) for key in some.keys], axis=1)
        for times in chunk_slices(snapshots, _CHUNK_SNAPSHOTS):
            gains[chunk, times] = path_gains(some, 2 * np.pi * turns, arrays, carrier_hz, travel_m[chunk, times])
    return Paths(gains, rays.delays_s)


def path_gains(rays: Rays, phases: np.ndarray, arrays: Arrays, carrier_hz: float, travel_m: np.ndarray) -> np.ndarray:
    """Sums each path's rays: `phases` [θθ θφ φθ φφ, user, path, ray] -> complex64 [user, time, rx, port, path].

    The uplink is the downlink at another carrier: the arrays keep their size in metres, and the UE still moves.
    """
    panel, ue_panel, snapshots = arrays.gnb.panel, arrays.ue.panel(arrays.gnb), travel_m.shape[-1]
    wavelength_m = speed_of_light / carrier_hz
    wavelength_phase = 2 * np.pi * carrier_hz / arrays.downlink_hz
    gnb, ue = _view(rays.gnb_orientation, rays.zod, rays.aod), _view(rays.ue_orientation, rays.zoa, rays.aoa)

    def line(cosine: np.ndarray, elements: int, spacing: float) -> np.ndarray:
        positions = wavelength_phase * spacing * (np.arange(elements, dtype=np.float32) - (elements - 1) / 2)
        return phasor(positions[:, None, None, None] * cosine)

    def plane(view: _View, panel: Panel, across: float, down: float) -> np.ndarray:
        """The response of one polarisation's ports, [column and row, user, path, ray]."""
        response = line(view.across, panel.columns, across)[:, None] * line(-view.up, panel.rows, down)
        return response.reshape(-1, *rays.powers.shape)

    ue_slants = (0, np.pi / 2) if ue_panel.polarizations == 2 else (0,)
    gnb_slants = (-np.pi / 4, np.pi / 4) if panel.polarizations == 2 else (0,)
    coupling = _coupling(
        rays, phases, wavelength_m, [ue.turn + s for s in ue_slants], [gnb.turn + s for s in gnb_slants]
    )
    coupling *= np.sqrt(rays.powers * _element_gain(gnb, arrays.gnb)) * _subarray_factor(gnb, arrays, carrier_hz)
    receive = coupling[:, None] * plane(ue, ue_panel, *arrays.ue.spacing_wavelengths)[:, None]
    receive = receive.reshape(1, ue_panel.ports * panel.polarizations, *rays.powers.shape)
    if snapshots > 1 or travel_m.any():
        closing = np.sin(rays.zoa) * np.cos(rays.aoa - rays.heading[:, None, None].astype(np.float32))
        travel = (2 * np.pi * np.atleast_2d(travel_m).T / wavelength_m).astype(np.float32)
        receive = receive * phasor(travel[..., None, None] * closing)[:, None]
    across, down = arrays.gnb.spacing_wavelengths
    left = np.moveaxis(receive.reshape(-1, *rays.powers.shape), 0, 2)
    right = np.moveaxis(plane(gnb, panel, across, down * arrays.gnb.subarray_rows), 0, 3)
    gains = (left @ right).reshape(*rays.delays_s.shape, snapshots, ue_panel.ports, panel.ports)
    return np.moveaxis(gains, 1, -1)


def port_gains(
    arrays: Arrays, carriers_hz: Sequence[float], orientation: np.ndarray, zenith: np.ndarray, azimuth: np.ndarray
) -> np.ndarray:
    """The power gain of one port of panels with `orientation` [panel, 3].

    Global angles [1 or panel, user, ray] -> [carrier, panel, user, ray].
    """
    view = _view(orientation, zenith, azimuth)
    element = np.broadcast_to(_element_gain(view, arrays.gnb), view.up.shape)
    return np.stack([element * _subarray_factor(view, arrays, carrier_hz) ** 2 for carrier_hz in carriers_hz])


def _view(orientation: np.ndarray, zenith: np.ndarray, azimuth: np.ndarray) -> _View:
    """Turns global angles into an array's own axes, by TR 38.901 equations 7.1-7, 7.1-8 and 7.1-15."""
    bearing, tilt, slant = orientation.astype(np.float32).T[..., None, None]
    sin_z, cos_z, sin_a, cos_a = np.sin(zenith), np.cos(zenith), np.sin(azimuth - bearing), np.cos(azimuth - bearing)
    sin_t, cos_t, sin_s, cos_s = np.sin(tilt), np.cos(tilt), np.sin(slant), np.cos(slant)
    level, side = sin_z * cos_a, sin_z * sin_a
    raised = sin_t * level + cos_t * cos_z
    turn = np.arctan2(
        sin_s * cos_a + sin_t * cos_s * sin_a, sin_s * cos_z * sin_a + cos_s * (cos_t * sin_z - sin_t * cos_z * cos_a)
    )
    return _View(cos_t * level - sin_t * cos_z, cos_s * side + sin_s * raised, cos_s * raised - sin_s * side, turn)


def _subarray_factor(view: _View, arrays: Arrays, carrier_hz: float) -> np.ndarray | float:
    """The sum over a port's elements, with the weights of TR 38.901 equation 7.3-1. About their middle it is real.

    The weights are fixed for the downlink, so the uplink's beam points a little elsewhere.
    """
    gnb, rows = arrays.gnb, arrays.gnb.subarray_rows
    if rows == 1:
        return 1
    steered = math.cos(math.radians(gnb.electrical_tilt_deg or 90))
    step = 2 * np.pi * gnb.spacing_wavelengths[1] * (view.up * (carrier_hz / arrays.downlink_hz) - steered)
    return sum(np.cos((row - (rows - 1) / 2) * step) for row in range(rows)) / math.sqrt(rows)


def _element_gain(view: _View, gnb: GnbSettings) -> np.ndarray | int:
    """TR 38.901 table 7.3-1: 65° wide, 8 dBi, with a floor 30 dB down."""
    if gnb.pattern == "omni":
        return 1
    squared_offset = np.arcsin(np.clip(view.up, -1, 1)) ** 2 + np.arctan2(view.across, view.forward) ** 2
    loss_db = np.minimum(squared_offset * np.float32(12 / np.radians(65) ** 2), 30)
    return np.exp((8 - loss_db) * np.float32(np.log(10) / 10))


def _coupling(
    rays: Rays, phases: np.ndarray, wavelength_m: float, ue_angles: list[np.ndarray], gnb_angles: list[np.ndarray]
) -> np.ndarray:
    """Equations 7.5-28 and 29 between elements polarised at the given angles: [ue pol, gnb pol, user, path, ray]."""
    matrix = phasor(phases)
    matrix[1:3] *= 1 / np.sqrt(rays.xpr)
    user, path = np.nonzero(rays.direct)
    flight = np.exp(-2j * np.pi * rays.distance_m[user] / wavelength_m)
    matrix[:, user, path] = np.multiply.outer([1, 0, 0, -1], flight)[..., None]
    cos_g, sin_g, cos_u, sin_u = (f(np.stack(angles)) for angles in (gnb_angles, ue_angles) for f in (np.cos, np.sin))
    vertical, horizontal = matrix[0] * cos_g + matrix[1] * sin_g, matrix[2] * cos_g + matrix[3] * sin_g
    return cos_u[:, None] * vertical + sin_u[:, None] * horizontal
