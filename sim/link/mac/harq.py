"""The UEs' side of HARQ: each combines a block's transmissions, and decodes them with the tables or the LDPC chain."""

from typing import Any, NamedTuple

import numpy as np

from ...core.seeding import stream
from ..phy.bler_tables import bler_table, effective_sinr_db
from ..phy.pdsch import TABLE_TONES, send_bits, slot_sinrs
from ..phy.shannon import shannon_rate
from ..phy.soft_combining import SoftCombining
from ..phy.transport import limited_buffer_bits, transport_format
from ..phy.true_channel import TrueChannel
from ..settings import SUBCARRIERS_PER_RB, LinkSettings
from .band import Band
from .gnb import Grant

_TABLE_TONES_PER_RB = SUBCARRIERS_PER_RB // TABLE_TONES.step


class Reception(NamedTuple):
    """Each user's block after one more transmission. All are [cell, user].

    `symbols` and `information` are `SoftCombining`'s sums. The tables lose a block for as long as its BLER exceeds its
    `luck`, which is drawn once. `soft_bits` holds the LDPC chain's payload and buffer for a block that failed.
    `shannon_bits` is Shannon's limit for this transmission alone.
    """

    decoded: np.ndarray
    symbols: np.ndarray
    information: np.ndarray
    luck: np.ndarray
    soft_bits: np.ndarray
    shannon_bits: np.ndarray


class Receivers:
    """The UEs of `true_channel`, with `sinr_db` [cell, user]. A grant's sizes 1, 2 and so on have these `symbols`."""

    def __init__(
        self, true_channel: TrueChannel, sinr_db: np.ndarray, band: Band, symbols: range, link: LinkSettings, seed: int
    ) -> None:
        self._channel, self._sinr_db, self._band, self._link, self._seed = true_channel, sinr_db, band, link, seed
        self._symbols, self._table = symbols, bler_table(symbols)
        self._limit_bits = limited_buffer_bits(int(band.resource_blocks.sum()), link.rank)
        self._combining = SoftCombining(self._table, symbols, self._limit_bits)
        slots, user_ids = true_channel.timeline.snapshots.size, true_channel.user_ids
        self._luck = np.array([[stream(seed, "acknowledgements", id).random(slots) for id in ids] for ids in user_ids])

    def payload_bits(self, grant: Grant) -> np.ndarray:
        """The bits in each user's block, [cell, user]."""
        return self._table.sizes.payload_bits[grant.size - 1, grant.mcs] * (grant.attempt > 0)

    def receive(self, slot: int, grant: Grant, earlier: Reception | None) -> Reception:
        """One slot through the true channel. Retransmissions add to the `earlier` reception, of a round trip ago."""
        noise_vars = self._channel.noise_vars(grant.precoders, self._sinr_db)
        sent, again, sinrs = grant.attempt > 0, grant.attempt > 1, self.sinrs(slot, grant, noise_vars)
        sinrs, formats = sinrs.reshape(*sent.shape, -1)[sent], (grant.size[sent] - 1, grant.mcs[sent])
        effective_db = effective_sinr_db(sinrs, self._table.betas[formats[1]])
        size = self._band.resource_blocks @ grant.ranks

        (information, shannon_bits), symbols = np.zeros((2, *sent.shape)), size / np.maximum(grant.size, 1)
        information[sent] = symbols[sent] * self._combining.information(formats, effective_db)
        shannon_bits[sent] = shannon_rate(np.fmax(sinrs, 0)).sum(axis=-1) * (self._symbols.step / _TABLE_TONES_PER_RB)
        luck = self._luck[..., slot]
        if earlier is not None:
            symbols, information = symbols + again * earlier.symbols, information + again * earlier.information
            luck = np.where(again, earlier.luck, luck)
        reception = Reception(sent.copy(), symbols, information, luck, np.empty(sent.shape, object), shannon_bits)
        if self._link.decoding == "tables":
            reception.decoded[sent] = self._tables_decode(grant, reception, sent, grant.attempt)
        else:
            for cell in np.flatnonzero(sent.any(axis=1)).tolist():
                self._ldpc_decode(slot, cell, grant, noise_vars[cell], earlier, reception)
        return reception

    def sinrs(self, slot: int, grant: Grant, noise_vars: np.ndarray) -> np.ndarray:
        """The SINRs of each user's block, [cell, user, layer, table tone]. They are NaN where it is not sent."""
        prgs = TABLE_TONES if self._band.prg_width == 1 and not self._band.table_tones_only else slice(None)
        served = grant.ranks[:, self._band.prg_subbands[prgs]] > 0
        arrived = self._channel.on_table_tones(slot, grant.precoders[:, prgs], served)
        return slot_sinrs(arrived, grant.ranks, self._band.resource_blocks, noise_vars, self._link)

    def likely_end(self, grant: Grant, reception: Reception) -> tuple[np.ndarray, np.ndarray]:
        """The transmissions that each block will take, and whether it will be decoded, both [cell, user].

        The transmissions to come are taken to be as good as those so far.
        """
        count, decoded = grant.attempt.copy(), reception.decoded.copy()
        while (pending := (count > 0) & ~decoded & ~grant.last & (count < self._link.harq_transmissions)).any():
            count += pending
            decoded[pending] = self._tables_decode(grant, reception, pending, count)
        return count, decoded

    def _tables_decode(self, grant: Grant, reception: Reception, some: np.ndarray, count: np.ndarray) -> np.ndarray:
        formats, growth = (grant.size[some] - 1, grant.mcs[some]), count[some] / grant.attempt[some]
        sums = growth * reception.symbols[some], growth * reception.information[some]
        return reception.luck[some] >= self._combining.bler(formats, count[some], *sums)

    def _ldpc_decode(
        self, slot: int, cell: int, grant: Grant, noise_vars: np.ndarray, earlier: Any, reception: Reception
    ) -> None:
        """Fills in `decoded` and `soft_bits` for one cell."""
        users, blocks = np.flatnonzero(grant.attempt[cell]), self._band.resource_blocks
        rngs = [stream(self._seed, "pdsch", user_id, slot) for user_id in self._channel.user_ids[cell, users]]
        ranks, sent, bits = grant.ranks[cell][:, users].T, [], []
        for user, allocation, rng in zip(users, ranks, rngs, strict=True):
            width, at = int(blocks[allocation > 0].sum()), (cell, user)
            shape = int(grant.mcs[at]), width * self._symbols.step, int(grant.size[at]) // width
            code, version = (
                transport_format(*shape, self._limit_bits),
                (int(grant.attempt[at]) - 1, int(allocation.max())),
            )
            payload, soft_bits = earlier.soft_bits[at] if version[0] else (int(rng.integers(len(code.payloads))), 0)
            sent.append((code, version, payload, soft_bits))
            bits.append(code.coded_bits(*version)[payload])
        arrived = self._channel.on_all_subcarriers(slot, cell * len(noise_vars) + users, grant.precoders[cell])
        by_tone = np.repeat(ranks, SUBCARRIERS_PER_RB * blocks, axis=1)
        llrs = send_bits(arrived[:, :, : ranks.sum(axis=0).max()], by_tone, bits, noise_vars[users], self._link, rngs)
        for user, (code, version, payload, soft_bits), heard in zip(users, sent, llrs, strict=True):
            soft_bits = soft_bits + code.soft_bits(heard, *version)
            reception.decoded[cell, user] = code.decodes(soft_bits, payload)
            if not reception.decoded[cell, user]:
                reception.soft_bits[cell, user] = payload, soft_bits
