"""The true downlink at the time of transmission. Nothing at the gNB reads it."""

from functools import cached_property

import numpy as np

from csiloop.components.core.arrays import adjoint

from ...channels.base import Channels
from ...channels.paths import PathChannels, prefix_gain
from ..timeline import Timeline
from .pdsch import TABLE_TONES, TONE_STEP
from .precoding import PrgChannel


class TrueChannel:
    """Channels in groups of `users`, and what each UE receives through them under given precoders.

    Precoders are [group, report, prg, sender, layer, port].
    """

    def __init__(self, channels: Channels, timeline: Timeline, users: int, prg_subcarriers: int) -> None:
        self.timeline, self.users, self.prg_subcarriers = timeline, users, prg_subcarriers
        self.user_ids = channels.user_ids.reshape(-1, users)
        self._channels = channels.through_prefix()
        self._late_covariance = _late_covariance(channels)

    def on_table_tones(self, precoders: np.ndarray) -> np.ndarray:
        """What arrives in every slot, [group · report, user, rx, sender, layer, slot, table tone]."""
        precoders = self._in_band(precoders)[:, :, TABLE_TONES if self.prg_subcarriers == 1 else slice(None)]
        arrived = [channel.through(precoders[:, report]) for report, channel in enumerate(self._table_channels)]
        return np.stack(arrived, axis=1).reshape(-1, *arrived[0].shape[1:])

    def on_all_subcarriers(self, precoders: np.ndarray, group: int, report: int) -> np.ndarray:
        """What arrives in one group under one report, [slot, user, rx, sender, layer, subcarrier]."""
        members = self._channels[group * self.users : (group + 1) * self.users]
        channel = members.response("downlink", slice(self.timeline.subcarriers), self.timeline.snapshots[report])
        arrived = PrgChannel(channel[None], self.prg_subcarriers).through(self._in_band(precoders)[None, group, report])
        return np.moveaxis(arrived[0], 4, 0)

    def noise_vars(self, precoders: np.ndarray, snr_db: float) -> np.ndarray:
        """Noise, plus what the precoded paths past the cyclic prefix turn into interference, [group, report, user]."""
        groups, reports, prgs, *_, ports = precoders.shape
        columns = precoders.reshape(groups, reports, -1, ports)
        sent = (adjoint(columns) @ columns).reshape(groups, reports, -1) / prgs
        leaked = sent @ self._late_covariance.reshape(groups, self.users, -1).swapaxes(1, 2)
        return 10 ** (-snr_db / 10) + np.maximum(leaked.real, 0)

    @cached_property
    def _table_channels(self) -> list[PrgChannel]:
        tones, width = np.arange(self.timeline.subcarriers)[TABLE_TONES], -(-self.prg_subcarriers // TONE_STEP)
        by_report = (self._channels.response("downlink", tones, served) for served in self.timeline.snapshots)
        return [PrgChannel(channel.reshape(-1, self.users, *channel.shape[1:]), width) for channel in by_report]

    def _in_band(self, precoders: np.ndarray) -> np.ndarray:
        return precoders[:, :, : -(-self.timeline.subcarriers // self.prg_subcarriers)]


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
