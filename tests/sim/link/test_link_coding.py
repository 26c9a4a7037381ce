"""QAM, transport blocks, the decoder and the BLER tables, against Sionna's blocks."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import ndtri
from sionna.phy.fec.ldpc import LDPC5GEncoder
from sionna.phy.mapping import Demapper, Mapper
from sionna.phy.nr import TBDecoder, TBEncoder
from sionna.sys import EESM

from csiloop.sim.core.seeding import complex_normal
from csiloop.sim.link.phy.bler_tables import bler_table, effective_sinr_db
from csiloop.sim.link.phy.pdsch import send_slot
from csiloop.sim.link.phy.qam import demodulate, modulate
from csiloop.sim.link.phy.soft_combining import SoftCombining
from csiloop.sim.link.phy.transport import block_sizes, limited_buffer_bits, transport_format
from csiloop.sim.link.settings import LinkSettings


def sionna_encoder(mcs, elements, layers, **options):
    order, rate, bits = (part[mcs].item() for part in block_sizes(elements * layers)[:3])
    return TBEncoder(bits, elements * layers * order, rate, order, layers, channel_type="PDSCH", **options)


def awgn_bler(mcs, blocks, snr_db, trials, seed=0):
    flat, rng = np.ones((1, 1, 1, 12 * blocks), np.complex64), np.random.default_rng(seed)
    args = flat, np.array([1]), [mcs], np.array([10 ** (-snr_db / 10)]), LinkSettings(receiver="ideal"), [rng]
    return 1 - np.mean([send_slot(*args) for _ in range(trials)])


@pytest.mark.parametrize("order", [2, 4, 6, 8])
def test_qam_equals_sionnas(order):
    rng = np.random.default_rng(order)
    bits = rng.integers(2, size=300 * order, dtype=bool)
    sent = modulate(bits, order)
    np.testing.assert_allclose(sent, Mapper("qam", order)(bits[None].astype(np.float32))[0], atol=1e-6)
    noise_vars = (rng.uniform(0.5, 2, 300) / 2**order).astype(np.float32)
    received = sent + complex_normal(rng, sent.shape) * np.sqrt(noise_vars)
    expected = -Demapper("app", "qam", order)(received[None], noise_vars[None]).numpy()[0]
    llrs = demodulate(received, 1 / noise_vars, order)
    np.testing.assert_allclose(llrs.clip(-20, 20), expected.clip(-20, 20), atol=2e-3)


@pytest.mark.parametrize(
    ("mcs", "symbols", "bits"),
    [(5, 64512, 96264), (6, 3072, 5248), (8, 153600, 335976), (24, 143388, 934152), (5, 6240, 9224)],
)
def test_ties_in_the_block_size_round_up(mcs, symbols, bits):
    assert block_sizes(symbols).payload_bits[mcs] == bits


def test_large_block_sizes_follow_ts_38214_in_exact_arithmetic():
    for symbols in 12 * np.random.default_rng(0).integers(20, 12 * 275 * 4, 20):
        sizes = block_sizes(int(symbols))
        for order, rate, bits in zip(*(part.tolist() for part in sizes[:3]), strict=True):
            if (info := Fraction(rate) * order * int(symbols)) > 3824:
                step = 2 ** (math.floor(math.log2(info - 24)) - 5)
                info = max(3840, step * math.floor((info - 24) / step + Fraction(1, 2)))
                blocks = math.ceil((info + 24) / (3816 if rate <= 0.25 else 8424)) if rate <= 0.25 or info > 8424 else 1
                assert bits == 8 * blocks * math.ceil((info + 24) / (8 * blocks)) - 24


@pytest.mark.parametrize(("mcs", "elements", "layers"), [(3, 240, 1), (13, 1430, 1), (27, 1201, 2)])
def test_codewords_equal_sionnas_transport_blocks(mcs, elements, layers):
    code = transport_format(mcs, elements, layers)
    expected = sionna_encoder(mcs, elements, layers, use_scrambler=False)(code.payloads)
    np.testing.assert_array_equal(code.codewords, expected)
    llrs = 8 * (1 - 2.0 * code.codewords[0])
    assert code.delivers(llrs, 0)
    assert not code.delivers(llrs, 1)


@pytest.mark.parametrize(("mcs", "snrs_db"), [(4, (2.0, 2.6)), (22, (20.0, 20.6))])
def test_awgn_bler_is_within_a_fifth_of_a_db_of_sionnas_chain(mcs, snrs_db):
    blocks, trials, rng = (4 if mcs == 4 else 1), 300, np.random.default_rng(1)
    encoder = sionna_encoder(mcs, 120 * blocks, 1)
    order = int(block_sizes(120 * blocks).bits_per_symbol[mcs])
    mapper, demapper, decoder = Mapper("qam", order), Demapper("app", "qam", order), TBDecoder(encoder)
    for snr_db in snrs_db:
        noise_var = np.float32(10 ** (-snr_db / 10))
        sent = mapper(encoder(rng.integers(2, size=(trials, encoder.k)).astype(np.float32))).numpy()
        passed = decoder(demapper(sent + complex_normal(rng, sent.shape) * np.sqrt(noise_var), noise_var))[1]
        theirs = 1 - np.mean(passed)
        assert 0.05 < theirs < 0.95
        assert awgn_bler(mcs, blocks, snr_db + 0.2, trials) < theirs < awgn_bler(mcs, blocks, snr_db - 0.2, trials)


@pytest.mark.parametrize(("mcs", "blocks"), [(0, 52), (9, 6), (26, 24)])
def test_tables_give_the_decoders_waterfall(mcs, blocks):
    snr_db = bler_table(120 * blocks).needed_db(0.3)[mcs]
    assert awgn_bler(mcs, blocks, snr_db + 0.15, 60) < 0.3 < awgn_bler(mcs, blocks, snr_db - 0.15, 60)


@pytest.mark.parametrize("symbols", [120, 6240, 16000, 4 * 32760])
def test_every_mcs_has_a_curve_that_runs_from_one_to_zero(symbols):
    table = bler_table(symbols)
    blers = table.bler(10 ** np.linspace(-2, 4, 61, dtype=np.float32)[:, None] * np.ones(8, np.float32))
    assert (blers[0] == 1).all() and (blers[-1] < 1e-9).all() and (np.diff(blers, axis=0) <= 0).all()
    at_target = table.bler(10 ** (table.needed_db(0.1)[:, None] / 10))
    np.testing.assert_allclose(np.diag(at_target), 0.1, rtol=1e-6)


def test_eesm_does_not_underflow_and_agrees_with_sionnas():
    np.testing.assert_allclose(bler_table(6240).effective_db(np.full(50, 10**2.2, np.float32)), 22, atol=1e-3)
    fading = 10 ** (0.3 * ndtri((np.arange(120, dtype=np.float32) + 0.5) / 120))
    for mcs in (3, 13, 23):
        sinrs = (fading * 10 ** (bler_table(6240).needed_db(0.1)[mcs] / 10)).astype(np.float32)
        theirs_db = 10 * np.log10(EESM()(sinrs.reshape(1, -1, 1, 1), np.array([mcs]), mcs_table_index=2).numpy().item())
        assert bler_table(6240).effective_db(sinrs)[mcs] == pytest.approx(theirs_db, abs=0.15)
    assert effective_sinr_db(np.array([[1.0, np.nan, 3.0]]), np.array([2.0])) == pytest.approx(
        10 * np.log10(-2 * np.log((np.exp(-0.5) + np.exp(-1.5)) / 2))
    )


@pytest.mark.parametrize(
    ("mcs", "symbols", "graph"), [(0, 240, "bg2"), (6, 1200, "bg2"), (21, 600, "bg1"), (27, 120, "bg1")]
)
def test_redundancy_versions_read_the_circular_buffer_of_ts_38212(mcs, symbols, graph):
    code, bits = transport_format(mcs, symbols, 1), block_sizes(symbols).block_bits[mcs]
    encoder = LDPC5GEncoder(int(bits), 2 * int(bits), bg=graph)
    lifting, word = encoder.z, code._encoded[0, 0]
    assert not (encoder.pcm @ word % 2).any()
    buffer = [None if bits <= place < encoder.k_ldpc else bit for place, bit in enumerate(word)][2 * lifting :]
    starts = {"bg1": (0, 33, 56, 17, 0), "bg2": (0, 25, 43, 13, 0)}[graph]
    for transmission, start in enumerate(starts):
        read = [bit for bit in (buffer * 9)[start * lifting :] if bit is not None][: symbols * code.bits_per_symbol]
        interleaved = np.reshape(read, (code.bits_per_symbol, -1)).T.ravel()
        np.testing.assert_array_equal(code.coded_bits(transmission, 1)[0], interleaved)


def test_the_limited_buffer_moves_the_redundancy_versions():
    # 66 blocks of 156 elements carry 75,792 bits at MCS 27. A block of 46,104 bits has 6 code blocks, with Z = 352.
    assert limited_buffer_bits(52, 1) == 1.5 * 75792
    length, starts = block_sizes(6240).circular_buffer(limited_buffer_bits(52, 1))
    assert length[27] == 18948 and starts[27].tolist() == [352 * (c * 18948 // 23232) for c in (0, 17, 33, 56)]
    assert length[5] == 66 * block_sizes(6240).lifting[5]


@pytest.mark.parametrize(("mcs", "offsets_db"), [(1, (0, 0)), (9, (2, -2)), (16, (0, 0, 0)), (25, (-3, 1))])
def test_the_tables_combine_transmissions_as_the_decoder_does(mcs, offsets_db):
    sizes, rng, count = range(960, 961), np.random.default_rng(mcs), np.array([len(offsets_db)])
    combining, code = SoftCombining(bler_table(sizes), sizes, np.inf), transport_format(mcs, 960, 1)
    formats = np.array([0]), np.array([mcs])

    def tables_bler(snr_db):
        information = sum(combining.information(formats, snr_db + offset_db) for offset_db in offsets_db)
        return combining.bler(formats, count, count, information).item()

    def decodes(snr_db):
        soft_bits = 0
        for transmission, offset_db in enumerate(offsets_db):
            bits, sinrs = code.coded_bits(transmission, 1)[0], np.full(960, 10 ** ((snr_db + offset_db) / 10), "f")
            received = modulate(bits, code.bits_per_symbol) + complex_normal(rng, (960,)) / np.sqrt(sinrs)
            llrs = demodulate(received, sinrs, code.bits_per_symbol)
            soft_bits = soft_bits + code.soft_bits(llrs, transmission, 1)
        return code.decodes(soft_bits, 0)

    middle_db = brentq(lambda snr_db: tables_bler(snr_db) - 0.5, -20, 30)
    assert middle_db < bler_table(960).centres_db[mcs] - 2.5
    below, above = (np.mean([decodes(middle_db + step_db) for _ in range(10)]) for step_db in (-0.6, 0.6))
    assert below < 0.5 < above
