"""The grids themselves, against TS 38.211's formulas and worked values."""

import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim.signals.csi_rs import ROWS, CsiRs, csi_rs_signal, joined_ports
from csiloop.sim.signals.sequences import gold_bits, gold_qpsk, zadoff_chu
from csiloop.sim.signals.srs import srs_signal, srs_subcarriers
from csiloop.sim.signals.ssb import pss, ssb_block, ssb_subcarriers, sss

# Table 7.4.1.5.3-1 with k_i = 2i, l0 = 5 and l1 = 7: each row's subcarriers and symbols.
K2, K3, K4 = (0, 2), (0, 2, 4), (0, 2, 4, 6)
LOCATIONS = {
    **{1: ((0, 4, 8), (5,)), 2: ((0,), (5,)), 3: ((0,), (5,)), 4: (K2, (5,)), 5: ((0,), (5, 6)), 6: (K4, (5,))},
    **{7: (K2, (5, 6)), 8: (K2, (5,)), 9: ((*K4, 8, 10), (5,)), 10: (K3, (5,)), 11: (K4, (5, 6)), 12: (K4, (5,))},
    **{13: (K3, (5, 6, 7, 8)), 14: (K3, (5, 7)), 15: (K3, (5,))},
    **{16: (K4, (5, 6, 7, 8)), 17: (K4, (5, 7)), 18: (K4, (5,))},
}
TIME_COVERS = ("++++", "+-+-", "++--", "+--+")


def signs(text):
    return [1 if sign == "+" else -1 for sign in text]


def whole_slot(signal, subcarriers):
    """What each port sends, [port, symbol, subcarrier], with the signal starting at symbol 5."""
    _, symbols, ports = signal.covers.shape
    grid = np.zeros((ports, 14, subcarriers), complex)
    grid[:, 5 : 5 + symbols, signal.subcarriers] = np.einsum("tsp,tsn->pstn", signal.covers, signal.sequence)
    return grid


def test_gold_sequence():
    assert "".join(map(str, gold_bits(1234, 32))) == "11000001011011000010010111111010"


def test_worked_value_of_row_18():
    grid = whole_slot(csi_rs_signal(CsiRs(32, 4, 1, 18), 0, 17), 48)
    np.testing.assert_allclose(4 * grid[0, 5, [0, 1, 12, 13]], [-1 + 1j, 1 + 1j, -1 - 1j, 1 + 1j], atol=1e-6)


@pytest.mark.parametrize(
    ("row", "density"),
    [(row, density) for row in ROWS for density in ROWS[row].densities] + [(2, 1 / 3), (12, 1 / 4), (18, 1 / 3)],
)
def test_every_element_follows_the_mapping_formula(row, density):
    ports, size, slot, scrambling_id, blocks = ROWS[row].ports, ROWS[row].cdm_size, 3, 500, 6
    subcarriers, symbols = LOCATIONS[row]
    groups = [(k, symbol) for symbol in symbols for k in subcarriers]
    assert row == 1 or len(groups) * size == ports
    sequences = [
        gold_qpsk((2**10 * (14 * slot + symbol + 1) * (2 * scrambling_id + 1) + scrambling_id) % 2**31, 30)
        for symbol in range(14)
    ]
    expected, alpha = np.zeros((ports, 14, 12 * blocks), complex), density if ports == 1 else 2 * density
    for j, (k_bar, l_bar) in enumerate(groups):
        for n, s, k, t in np.ndindex(blocks, size, min(size, 2), max(size // 2, 1)):
            if density >= 1 or n % round(1 / density) == 0:
                m = int(n * alpha) + k + int(k_bar * density / 12)
                cover = (-1) ** (s * k) * signs(TIME_COVERS[s // 2])[t]
                expected[(s + j * size) % ports, l_bar + t, 12 * n + k_bar + k] = cover * sequences[l_bar + t][m]
    signal = csi_rs_signal(CsiRs.choose(ports, blocks, density, row), slot, scrambling_id)
    np.testing.assert_allclose(np.sqrt(size) * whole_slot(signal, 12 * blocks), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("ports", "density", "row", "resources"),
    [
        *[(1, 3, 1, 1), (2, 1, 3, 1), (8, 1, 8, 1), (32, 0.5, 18, 1), (48, 1, 15, 2), (64, 1, 18, 2), (128, 1, 18, 4)],
        *[(6, 1, 8, 1), (8, 0.5, 12, 1), (9, 1, 2, 9), (36, 1, 15, 2), (100, 0.5, 18, 4)],
    ],
)
def test_choice_of_row(ports, density, row, resources):
    chosen = CsiRs.choose(ports, 52, density)
    assert (chosen.row, chosen.resources) == (row, resources)
    assert chosen.elements == resources * ROWS[row].ports * 52 * density


def test_aggregation_follows_port_mapping_method_1():
    single, aggregate = CsiRs(32, 1, 1, 18).placements(), CsiRs(64, 1, 1, 18).placements()
    for q, p in np.ndindex(2, 32):
        port = p + 16 * q if p < 16 else p + 16 * (1 + q)
        assert aggregate[port] == single[p]._replace(symbol=single[p].symbol + 4 * q)


def test_worked_values_of_both_port_mappings():
    # Ports 0, 1, 2 and 16 of the second of two resources, on 8 columns of 4 rows.
    assert joined_ports(2, 32)[1, [0, 1, 2, 16]].tolist() == [16, 17, 18, 48]
    assert joined_ports(2, 32, rows_each=2)[1, [0, 1, 2, 16]].tolist() == [2, 3, 6, 34]


@pytest.mark.parametrize(("resources", "ports", "rows"), [(2, 24, 4), (3, 16, 3), (4, 16, 4), (4, 32, 4), (4, 32, 8)])
def test_port_mappings_follow_their_formulas(resources, ports, rows):
    (q, r), n = np.indices((resources, ports)), rows // resources
    method1 = np.where(r < ports // 2, r + q * ports // 2, r + (resources + q - 1) * ports // 2)
    assert np.array_equal(joined_ports(resources, ports), method1)
    assert np.array_equal(joined_ports(resources, ports, n), rows * (r // n) + q * n + r % n)


@pytest.mark.parametrize(("ports", "density", "row"), [(32, 3, None), (8, 0.5, 6), (32, 1, 12), (9, 1, 10), (2, 1, 1)])
def test_impossible_rows_are_refused(ports, density, row):
    with pytest.raises(CsiloopError, match="csi_rs"):
        CsiRs.choose(ports, 52, density, row)


@pytest.mark.parametrize(("comb", "second"), [(2, 0.9797 - 0.2007j), (4, 0.9784 - 0.2066j)])
def test_srs_worked_values(comb, second):
    values = whole_slot(srs_signal(srs_subcarriers(52, comb)), 624)[0, 5, ::comb]
    assert values[1] == pytest.approx(second, abs=1e-4)
    np.testing.assert_allclose(abs(values), 1, atol=1e-6)


@pytest.mark.parametrize(("blocks", "sounded"), [(52, 52), (55, 52), (47, 40), (106, 104), (273, 272), (3, 3)])
def test_srs_takes_the_widest_width_that_fits(blocks, sounded):
    assert srs_subcarriers(blocks, 4) == range(0, 12 * sounded, 4)


def test_srs_ports_take_their_cyclic_shifts():
    values = whole_slot(srs_signal(range(0, 96, 2), 4), 96)[:, 5, ::2]
    alphas = 2 * np.pi * np.array([0, 2, 4, 6]) / 8
    np.testing.assert_allclose(2 * values, np.exp(1j * np.outer(alphas, np.arange(48))) * zadoff_chu(48), atol=1e-5)


def test_synchronisation_signals():
    assert list(pss(0)[:12]) == signs("+--+----++--")
    assert list(sss(17)[:12]) == signs("-+---+-+-+--")


def test_ssb_fills_the_elements_that_the_standard_gives_it():
    sent = np.zeros((4, 240))
    sent[0, 56:183] = sent[1] = sent[3] = sent[2, 56:183] = sent[2, :48] = sent[2, 192:] = 1
    block = ssb_block(17)
    np.testing.assert_allclose(abs(block), sent, atol=1e-6)
    np.testing.assert_allclose(block[1, 1::4], gold_qpsk(2**11 * 5 + 2**6 + 1, 60))
    assert ssb_subcarriers(624) == range(192, 432)
