import numpy as np
import pytest

from csiloop.components import CsiloopError, Example, Panel, make_codec
from csiloop.components.core.arrays import power, to_numpy
from csiloop.components.core.checkpoint import Checkpoint
from csiloop.components.factory import NoCheckpointError
from csiloop.components.feedback.dualnet import DualNet, _pilot_tones
from csiloop.components.feedback.factored_dense import FactoredDense
from csiloop.components.metrics import nmse_db, squared_error_ratio
from csiloop.sim.channels.source import open_channels
from csiloop.sim.core.seeding import complex_normal
from csiloop.sim.signals.settings import System
from csiloop.sim.signals.sounding import sound


def paper_system(virtual_pilots=0):
    return System(
        channel={"users": 16},
        carrier={"subcarriers": 660},
        gnb={"rows": 4, "columns": 8, "polarizations": 1},
        csi_rs={"mode": "ideal", "virtual_pilots": virtual_pilots, "snr_db": np.inf},
    )


@pytest.fixture(scope="module")
def channels():
    return open_channels(paper_system())[0:16]


@pytest.mark.parametrize(("virtual_pilots", "pilots"), [(0, 55), (64, 113), (128, 173)])
def test_each_shipped_checkpoint_serves_its_pilots_through_real_bits(channels, virtual_pilots, pilots):
    system = paper_system(virtual_pilots)
    np.testing.assert_array_equal(_pilot_tones(pilots, 55), system.grid.downlink)
    codec, sounding = make_codec("dualnet", Panel(4, 8), pilots), sound(channels, system, 0)
    bits = codec.encode(sounding.pilots)
    assert bits.shape == (16, 16 + 4 * 2 * 32 * pilots // 4)
    error_db = nmse_db(codec.decode(bits, sounding.uplink), sounding.pilots)
    assert error_db < -10
    assert 10 * np.log10(codec.distortion(bits).mean()) == pytest.approx(error_db, abs=4)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_training_sees_the_error_of_the_bitstream(channels, bits):
    codec, sounding = make_codec("dualnet", Panel(4, 8), 55, latent_bits=bits), sound(channels, paper_system(), 0)
    example = Example(sounding.pilots, sounding.pilots, sounding.uplink, sounding.noise_var, sounding.noise_var)
    inputs = codec.training_inputs(example, np.random.default_rng(0))
    inputs["latent_bits"][:] = bits
    loss = to_numpy(codec.training_loss(inputs, True))
    decoded = codec.decode(codec.encode(sounding.pilots), sounding.uplink)
    # A width weighs its square, and the squares of the three trained widths have a mean of 7.
    np.testing.assert_allclose(loss, squared_error_ratio(decoded, sounding.pilots) * bits**2 / 7, rtol=0.02)


def test_the_decoder_reads_the_uplink_and_checks_it(channels):
    codec, sounding = make_codec("dualnet", Panel(4, 8), 55), sound(channels, paper_system(), 0)
    bits = codec.encode(sounding.pilots)
    own, others = (nmse_db(codec.decode(bits, u), sounding.pilots) for u in (sounding.uplink, sounding.uplink[::-1]))
    assert own < others
    for uplink, cause in ((sounding.uplink[:3], "batch=16"), (sounding.uplink * np.nan, "NaN")):
        with pytest.raises(CsiloopError, match=cause):
            codec.decode(bits, uplink)


@pytest.mark.parametrize("full_dense", [False, True])
def test_without_compression_it_starts_as_a_quantiser_of_gaussians(full_dense):
    codec = DualNet(Panel(2, 4), 12, rx_antennas=2, compression=1, widths=(2,), full_dense=full_dense)
    codec.mark_trained()
    report = 1e-6 * complex_normal(np.random.default_rng(0), (20, 2, 8, 12))
    decoded = codec.decode(codec.encode(report), report[:, :1])
    # Max (1960): the best uniform quantiser with 16 levels leaves 0.01154.
    assert nmse_db(decoded, report) == pytest.approx(10 * np.log10(0.01154), abs=0.5)


def test_the_dense_pair_starts_lossless_on_pictures_from_a_small_subspace():
    rng = np.random.default_rng(0)
    pictures = complex_normal(rng, (6, 2)) @ complex_normal(rng, (50, 2, 3)) @ complex_normal(rng, (3, 7))
    dense = FactoredDense(6, 7, latents=6, full=False)
    dense.start_from(pictures)
    assert power(to_numpy(dense.expand(dense.compress(pictures))) - pictures).max() < 1e-6


def test_another_band_is_refused_with_the_training_command():
    with pytest.raises(NoCheckpointError, match="csiloop train dualnet"):
        make_codec("dualnet", Panel(4, 8), 52)


def gaussian_example(users):
    report, silent = complex_normal(np.random.default_rng(0), (users, 1, 8, 12)), np.zeros(users, np.float32)
    return Example(report, report, report, silent, silent)


def stored(codec, options, file):
    with open(file, "wb") as stream:
        Checkpoint("dualnet", options, codec.fits(), {}, codec.network.get_weights()).write(stream)
    return file


def test_a_training_over_several_widths_sees_the_error_of_each(tmp_path):
    options = {"compression": 1, "widths": (2,), "trained_bits": (4, 1, 2)}
    codec, example = DualNet(Panel(2, 4), 12, **options), gaussian_example(120)
    inputs = codec.training_inputs(example, np.random.default_rng(0))
    loss = to_numpy(codec.training_loss(inputs, True))
    codec.finish_training(iter([example]))
    file = stored(codec, options, tmp_path / "mixed.npz")
    # Max (1960): what the best uniform quantisers of a Gaussian leave.
    for bits, error in ((1, 0.3634), (2, 0.1188), (4, 0.01154)):
        assert loss[inputs["latent_bits"] == bits].mean() == pytest.approx(error * bits**2 / 7, rel=0.1)
        served = make_codec("dualnet", Panel(2, 4), 12, checkpoint=file, latent_bits=bits)
        assert served.distortion(served.encode(example.source)).mean() == pytest.approx(error, rel=0.1)
    with pytest.raises(NoCheckpointError, match=r"trained_bits \[1, 2, 4\], not 3"):
        make_codec("dualnet", Panel(2, 4), 12, checkpoint=file, latent_bits=3)


def test_a_checkpoint_of_one_width_refuses_another(tmp_path):
    options = {"widths": (2,), "latent_bits": 2}
    file = stored(DualNet(Panel(2, 4), 12, **options), options, tmp_path / "two.npz")
    assert make_codec("dualnet", Panel(2, 4), 12, checkpoint=file).latent_bits == 2
    for change in ({"latent_bits": 4}, {"latent_bits": 4, "trained_bits": (2, 4)}):
        with pytest.raises(NoCheckpointError, match="trained for latent_bits"):
            make_codec("dualnet", Panel(2, 4), 12, checkpoint=file, **change)


@pytest.mark.parametrize(("bits", "warns"), [(4, False), (2, True)])
def test_a_checkpoint_that_lists_no_widths_warns_at_an_untrained_one(bits, warns, tmp_path, monkeypatch, caplog):
    codec = DualNet(Panel(2, 4), 12, widths=(2,))
    fits = {key: value for key, value in codec.fits().items() if key != "latent_bits"}
    monkeypatch.setattr(codec, "fits", lambda: fits)
    file = stored(codec, {"widths": (2,)}, tmp_path / "unlisted.npz")
    assert make_codec("dualnet", Panel(2, 4), 12, checkpoint=file, latent_bits=bits).latent_bits == bits
    assert ("trained for latent_bits 4" in caplog.text) == warns
