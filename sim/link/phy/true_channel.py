"""The true downlink at the time of transmission. Nothing at the gNB reads it."""

from functools import cached_property

import numpy as np

from csiloop.components.core.arrays import adjoint

from ...channels.base import Channels
from ...channels.paths import PathChannels, prefix_gain
from ..timeline import Timeline
from .pdsch import TABLE_TONES, TONE_STEP
from .precoding import PrgChannel, in_blocks


class TrueChannel:
    """Channels in cells of `users`, and what each UE receives through them under given precoders.

    Precoders are [cell, prg, layer, port], and in each PRG the users served take the layers in turn. Slots count from
    the first that a report serves.
    """

    def __init__(self, channels: Channels, timeline: Timeline, users: int, prg_subcarriers: int) -> None:
        self.timeline, self.users, self.prg_subcarriers = timeline, users, prg_subcarriers
        self.user_ids, self.rx_antennas = channels.user_ids.reshape(-1, users), channels.rx_antennas
        self._channels = channels.through_prefix()
        self._late_covariance = _late_covariance(channels).reshape(len(self.user_ids), users, -1)
        self._snapshots = timeline.snapshots.ravel()

    def on_table_tones(self, slot: int, users: np.ndarray, prgs: np.ndarray, precoders: np.ndarray) -> np.ndarray:
        """What each of `users` [n] receives in its `prgs` [n, prg], as [rx, layer, n, table tone].

        `users` count over all cells, and `precoders` are [n, prg, layer, port]. A precoder per subcarrier is given on
        the table tones alone, and `prgs` then count those. A short last PRG is filled up with zeros.
        """
        channel = self._table_channel[slot][users[:, None], prgs]
        count, prg_count, rx, tones, ports = channel.shape
        arrived = channel.reshape(count, prg_count, -1, ports) @ precoders.swapaxes(2, 3)
        arrived = arrived.reshape(count, prg_count, rx, tones, -1).transpose(2, 4, 0, 1, 3)
        return arrived.reshape(rx, -1, count, prg_count * tones)

    def on_all_subcarriers(self, slot: int, users: np.ndarray, precoders: np.ndarray) -> np.ndarray:
        """What `users` of one cell receive under its `precoders` [prg, layer, port], [user, rx, layer, subcarrier]."""
        band = self.timeline.subcarriers
        channel = self._channels[users].response("downlink", slice(band), self._snapshots[slot : slot + 1])
        in_band = precoders[None, : -(-band // self.prg_subcarriers), None]
        return PrgChannel(channel[None], self.prg_subcarriers).through(in_band)[0, :, :, 0, :, 0]

    def noise_vars(self, precoders: np.ndarray, sinr_db: np.ndarray) -> np.ndarray:
        """Noise, plus what the precoded paths past the cyclic prefix turn into interference, [cell, user]."""
        cells, prgs, _, ports = precoders.shape
        columns = precoders.reshape(cells, -1, ports)
        leaked = self._late_covariance @ (adjoint(columns) @ columns).reshape(cells, -1, 1) / prgs
        return 10 ** (-sinr_db.reshape(cells, -1) / 10) + np.maximum(leaked[..., 0].real, 0)

    @cached_property
    def _table_channel(self) -> list[np.ndarray]:
        """For each slot, [user, prg, rx, table tone, port]."""
        tones, width = np.arange(self.timeline.subcarriers)[TABLE_TONES], -(-self.prg_subcarriers // TONE_STEP)
        by_report = (self._channels.response("downlink", tones, served) for served in self.timeline.snapshots)
        in_prgs = (in_blocks(channel, min(width, len(tones))).transpose(1, 0, 4, 2, 5, 3) for channel in by_report)
        return [slot for slots in in_prgs for slot in np.ascontiguousarray(slots)]


def _late_covariance(channels: Channels) -> np.ndarray:
    """Σ (1 − c²)·gᴴg over paths, as a mean over snapshots and UE antennas, [user, port, port]."""
    ports = channels.panel.ports
    covariances = np.zeros((len(channels), ports, ports), np.complex64)
    if not isinstance(channels, PathChannels):
        return covariances
    gains, delays_s = channels.downlink
    lost = np.sqrt(1 - prefix_gain(delays_s, channels.carrier.spacing_hz) ** 2)
    for user, shares in enumerate(lost):
        rows = (gains[user][..., shares > 0] * shares[shares > 0]).swapaxes(2, 3).reshape(-1, ports)
        covariances[user] = adjoint(rows) @ rows
    return covariances / (gains.shape[1] * gains.shape[2])
