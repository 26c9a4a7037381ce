"""The greedy multi-user scheduler. It reads the reports and nothing else."""

from typing import NamedTuple

import numpy as np

from csiloop.components.core.arrays import adjoint

from ..phy.dmrs import assign_ports
from ..phy.mmse import loaded_inverse, sinrs
from ..phy.precoding import unit_rows
from ..phy.shannon import shannon_rate, shannon_sinr_db

# The scheduler samples at most this many PRGs. More change little, and per-subcarrier precoding has hundreds.
_PRGS_JUDGED = 16


class Schedule(NamedTuple):
    """The users served under a limit of n, in the order picked. Each array is [occasion, n].

    `users` number the group's members. A place left empty has rank 0. `sinr_db` is what the gNB expects per layer.
    """

    users: np.ndarray
    ranks: np.ndarray
    sinr_db: np.ndarray


def greedy_schedules(modes: np.ndarray, ranks: np.ndarray, gains: np.ndarray, first: np.ndarray) -> list[Schedule]:
    """The schedules of up to 1, 2, ... users, for `modes` [occasion, user, prg, mode, port].

    `ranks` and `gains` are [occasion, user]. User `first` [occasion] is always served. The user who raises the
    expected sum rate most joins next, as long as one raises it and legal DM-RS ports remain.
    """
    occasions, users, prgs, _, ports = modes.shape
    layers, everyone = ranks.max(), np.arange(occasions)[:, None]
    # Only directions and the CQI are used, because every kind of report holds those.
    rows = unit_rows(modes[:, :, :: -(-prgs // _PRGS_JUDGED), :layers])
    rows = rows * np.sqrt(gains[..., None] * (np.arange(layers) < ranks[..., None]))[:, :, None, :, None]
    rows = rows.swapaxes(1, 2).reshape(occasions, -1, users * layers, ports)
    gram = (rows @ adjoint(rows)).transpose(2, 3, 0, 1)

    def layer_rates(picked: np.ndarray, sent: np.ndarray) -> np.ndarray:
        """The mean rate of each picked user's layers under MMSE precoding, [occasion, place]."""
        streams = (picked[..., None] * layers + np.arange(layers)).reshape(occasions, -1).T
        active = np.repeat(sent > 0, layers, axis=1).T
        shares = (active[:, None] * active[None] / sent.sum(axis=1))[..., None]
        predicted = sinrs(loaded_inverse(gram[streams[:, None], streams[None], everyone[:, 0]] * shares, 1.0))
        rates = shannon_rate(predicted).mean(axis=-1).T.reshape(occasions, -1, layers).sum(axis=-1)
        return rates / np.maximum(sent, 1)

    picked = first[:, None]
    sent = ranks[everyone, picked]
    rates = layer_rates(picked, sent)
    schedules = [Schedule(picked, sent, shannon_sinr_db(rates))]
    for _ in range(1, users):
        waiting = np.nonzero((np.arange(users)[:, None] != picked[:, None]).all(axis=-1))[1].reshape(occasions, -1)
        options = [(waiting[:, 0], np.zeros(occasions, int))]
        for candidate in waiting.T:
            rank = ranks[everyone[:, 0], candidate]
            together = np.column_stack([sent, rank]).tolist()
            fits = [bool(assign_ports(tuple(sorted(filter(None, some), reverse=True)))) for some in together]
            options.append((candidate, np.where(fits, rank, 0)))
        tried = [(np.column_stack([picked, user]), np.column_stack([sent, rank])) for user, rank in options]
        picks, sents = map(np.stack, zip(*tried, strict=True))
        outcomes = np.stack([np.pad(rates, [(0, 0), (0, 1)]), *(layer_rates(*option) for option in tried[1:])])
        best = (outcomes * sents).sum(axis=-1).argmax(axis=0), everyone[:, 0]
        picked, sent, rates = picks[best], sents[best], outcomes[best]
        schedules.append(Schedule(picked, sent, shannon_sinr_db(rates)))
    return schedules
