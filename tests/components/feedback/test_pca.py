import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, make_codec
from csiloop.components.metrics import nmse_db, sgcs, squared_error_ratio

PANEL = Panel(2, 8, 2)


def gaussian(rng, *shape):
    return (rng.standard_normal((*shape, 2)) @ [1, 1j]).astype(np.complex64)


def falling_spectrum(seed, streams, frequencies):
    """[8, stream, port, frequency], with components 5 dB apart."""
    rng = np.random.default_rng(seed)
    return (gaussian(rng, 8, streams, 32, 6) * 0.56 ** np.arange(6)) @ gaussian(rng, 8, 1, 6, frequencies)


def truncated_svd(matrices, components):
    left, values, right = np.linalg.svd(matrices, full_matrices=False)
    return (left[..., :components] * values[..., None, :components]) @ right[..., :components, :]


@pytest.mark.parametrize(
    ("name", "options", "percentages"),
    [
        ("pca-ad", {"frequencies": 624, "taps": 25}, [92.9, 85.8, 78.6]),
        ("pca-ad", {"frequencies": 624, "taps": 5}, [76.9, 53.8, 30.6]),
        ("pca-ev", {"frequencies": 13}, [89.2, 78.4, 67.5]),
    ],
)
def test_overhead_reduction_is_the_papers(name, options, percentages):
    reductions = [make_codec(name, PANEL, components=count, **options).overhead_reduction for count in (1, 2, 3)]
    assert 100 * np.array(reductions) == pytest.approx(percentages, abs=0.051)


def test_bits_are_the_papers_formula_and_the_scales():
    channel = make_codec("pca-ad", PANEL, 624, taps=25, components=3, coefficient_bits=5, basis_period=4)
    assert channel.mean_bits == (25 * 3 + 3 * 32 / 4) * 2 * 5 + 16 + 6 + 3 * 6
    precoders = make_codec("pca-ev", PANEL, 13, components=2, basis_period=8)
    assert precoders.num_bits == 720 + 2 * 6
    assert precoders.mean_bits == (32 * 2 + 2 * 13 / 8) * 2 * 4 + 2 * 6


@pytest.mark.parametrize(("rx", "pilots", "components"), [(1, 55, 3), (1, 9, 1), (4, 26, 2)])
def test_fine_channel_reports_are_the_truncated_svd(rx, pilots, components):
    channel = falling_spectrum(0, rx, pilots)
    codec = make_codec("pca-ad", PANEL, pilots, rx_antennas=rx, components=components, coefficient_bits=10)
    stacked = channel.reshape(8, 1, -1, pilots)
    best = squared_error_ratio(truncated_svd(stacked, components), stacked)
    assert squared_error_ratio(codec.decode(codec.encode(channel)), channel) == pytest.approx(best, rel=0.01)


def test_fine_precoder_reports_are_each_layers_truncated_svd():
    precoders = falling_spectrum(1, 2, 13)
    precoders /= np.linalg.norm(precoders, axis=2, keepdims=True)
    codec = make_codec("pca-ev", PANEL, 13, rank=2, coefficient_bits=10)
    best = sgcs(truncated_svd(precoders, 2), precoders)
    assert sgcs(codec.decode(codec.encode(precoders)), precoders) == pytest.approx(best, abs=1e-3)


def test_quantisation_costs_what_two_lloyd_max_quantisers_do():
    rng = np.random.default_rng(2)
    channel = gaussian(rng, 200, 1, 32, 1) * gaussian(rng, 200, 1, 1, 52)
    codec = make_codec("pca-ad", PANEL, 52, components=1)
    assert nmse_db(codec.decode(codec.encode(channel)), channel) == pytest.approx(10 * np.log10(2 * 0.0095), abs=0.4)


@pytest.mark.parametrize("taps", [None, 40])
def test_distortion_is_the_error_per_entry(taps):
    channel = 1e-5 * falling_spectrum(3, 2, 52)
    codec = make_codec("pca-ad", PANEL, 52, rx_antennas=2, components=3, taps=taps)
    bits = codec.encode(channel)
    error = np.mean(abs(codec.decode(bits) - channel) ** 2, axis=(1, 2, 3))
    assert 10 * np.log10(codec.distortion(bits) / error) == pytest.approx(0, abs=0.52)


@pytest.mark.parametrize(("tap", "kept"), [(-3, False), (-2, True), (2, True), (3, False)])
def test_five_taps_start_two_before_zero_delay(tap, kept):
    path = np.ones((1, 1, 32, 1)) * np.exp(-2j * np.pi * tap * np.arange(624) / 624)
    codec = make_codec("pca-ad", PANEL, 624, taps=5, coefficient_bits=8)
    assert abs(codec.truncate(path) - kept * path).max() < 1e-4
    assert squared_error_ratio(codec.decode(codec.encode(path)), path) == pytest.approx(1 - kept, abs=1e-3)


def test_an_update_follows_the_coefficients_and_not_the_basis():
    rng = np.random.default_rng(4)
    ports, other_ports = gaussian(rng, 2, 8, 1, 32, 1)
    before, after = gaussian(rng, 2, 8, 1, 1, 52)
    codec = make_codec("pca-ad", PANEL, 52, components=1, coefficient_bits=6, basis_period=2)
    full = codec.encode(ports * before)
    update = codec.encode_update(ports * after, full)
    assert update.shape == (8, codec.update_bits)
    assert nmse_db(codec.decode_update(update, full), ports * after) < -25
    moved = other_ports * after
    assert nmse_db(codec.decode_update(codec.encode_update(moved, full), full), moved) > -1
    with pytest.raises(CsiloopError, match="last full reports"):
        codec.decode_update(update, update)


def test_a_precoder_update_is_blind_to_the_subbands_phases():
    precoders = falling_spectrum(5, 2, 13)
    turned = precoders * np.exp(2j * np.pi * np.random.default_rng(5).random((8, 2, 1, 13)))
    codec = make_codec("pca-ev", PANEL, 13, rank=2, components=3, basis_period=2)
    full = codec.encode(precoders)
    updated = codec.decode_update(codec.encode_update(turned, full), full)
    assert sgcs(updated, precoders) == pytest.approx(sgcs(codec.decode(full), precoders), abs=0.01)


def test_variance_shares_are_squared_singular_values():
    channel = falling_spectrum(6, 1, 52)
    powers = np.linalg.svd(channel[:, 0], compute_uv=False) ** 2
    shares = make_codec("pca-ad", PANEL, 52).variance_shares(channel)
    assert shares == pytest.approx(powers / powers.sum(axis=1, keepdims=True), abs=1e-5)


@pytest.mark.parametrize(
    "options", [{"components": 0}, {"components": 33}, {"coefficient_bits": 0}, {"taps": 53}, {"basis_period": 0}]
)
def test_impossible_options_are_refused_by_name(options):
    with pytest.raises(CsiloopError, match=next(iter(options))):
        make_codec("pca-ad", PANEL, 52, **options)
