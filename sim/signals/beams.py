"""The beams through which a gNB sends one user's CSI-RS, as for Release 17's port selection."""

from typing import NamedTuple

import numpy as np

from csiloop.components.core.arrays import delay_phasors


class Beams(NamedTuple):
    """Each port is a `mix` [user, pair, port / 2] of (beam, delay) pairs, on one polarisation or the other.

    A pair sends `weights` [user, pair, element] early by `turns` [user, pair], its delay in symbols. So a path from
    that direction and with that delay reaches the UE at delay 0.
    """

    weights: np.ndarray
    turns: np.ndarray
    mix: np.ndarray

    @property
    def ports(self) -> int:
        return 2 * self.mix.shape[-1]

    def port_channel(self, channel: np.ndarray, subcarriers: np.ndarray) -> np.ndarray:
        """H(k)·F(k): [user, rx, panel port, subcarrier] -> [user, rx, beamformed port, subcarrier]."""
        users, rx, _, count = channel.shape
        out = np.empty((users, 2 * rx, self.ports // 2, count), np.complex64)
        for user, by_polarization in enumerate(channel.reshape(users, 2 * rx, -1, count)):
            by_pair = (self.weights[user] @ by_polarization) * delay_phasors(-self.turns[user], subcarriers)
            out[user] = self.mix[user].T @ by_pair
        return out.reshape(users, rx, self.ports, count)

    def panel_weights(self, port_weights: np.ndarray, subcarriers: np.ndarray) -> np.ndarray:
        """F(k)·W(k): [user, layer, beamformed port, subcarrier] -> [user, layer, panel port, subcarrier]."""
        users, layers, _, count = port_weights.shape
        by_pair = self.mix[:, None] @ port_weights.reshape(users, 2 * layers, -1, count)
        by_pair *= delay_phasors(-self.turns, subcarriers)[:, None]
        return (self.weights.swapaxes(1, 2)[:, None] @ by_pair).reshape(users, layers, -1, count)
