import keras
import numpy as np
import pytest

from csiloop.components import CsiloopError, Example, Panel, make_codec
from csiloop.components.feedback.centering import BeamCentering
from csiloop.components.feedback.csinet import CsiNet
from csiloop.components.feedback.evcsinet import EVCsiNet
from csiloop.components.metrics import nmse_db, sgcs, squared_error_ratio
from csiloop.components.precoders import subband_precoders
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels

PANEL = Panel(2, 8, 2)


def pilots(rx=1, **channel):
    """32 users, CDL-A unless told otherwise, [user, rx, port, pilot]."""
    deployment = Deployment(channel={"model": "cdl-a", "users": 32, **channel}, ue={"antennas": rx})
    return open_channels(deployment)[:32].response(subcarriers=slice(0, None, 4))[:, 0]


def precoders(channel, rank=1):
    return subband_precoders(channel, np.arange(156) // 12, rank)


def round_trip(codec, report):
    return codec.decode(codec.encode(report))


def inputs_of(codec, report):
    return codec.training_inputs(Example(report, report, None, None, None), np.random.default_rng(0))


def test_csinet_has_the_published_size():
    # 2.10 million weights for 32 x 32 at a quarter of the size; 3,404 of them in convolutions and batch norms.
    network = CsiNet(Panel(1, 32), 32, taps=32, latents=512).network
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == 2 * 2048 * 512 + 512 + 2048 + 3404


def test_overheads_match_the_papers_tables():
    codecs = [CsiNet(PANEL, 624, taps=5, latents=74), CsiNet(PANEL, 624), EVCsiNet(PANEL, 13, blocks=27)]
    assert [round(100 * codec.overhead_reduction) for codec in codecs] == [77, 93, 89]
    assert len(codecs[2].network.blocks) == 27


def test_an_untrained_network_starts_as_the_principal_subspace():
    rng = np.random.default_rng(0)
    codec = CsiNet(Panel(1, 4), 8, taps=4, latents=6, bits=16 + 6 * 6)
    subspace = np.linalg.qr(rng.standard_normal((32, 6)))[0].T
    features = (rng.standard_normal((500, 6)) @ subspace + 0.1 * rng.standard_normal((500, 32))).astype(np.float32)
    codec.start_from({"features": features})
    errors = codec.training_loss({"features": features, "budgets": np.full((500, 1), 36, np.float32)}, False)
    assert 4 * float(keras.ops.mean(errors)) == pytest.approx(26 * 0.1**2, rel=0.06)


def test_centering_finds_a_plane_wave_and_undoes_itself():
    wave = np.kron([1, 2j], np.kron(np.exp(2j * np.pi * 5 / 32 * np.arange(8)), [1, -1j]))[None, :, None]
    centering = BeamCentering(PANEL)
    centered, beams = centering.center(wave)
    assert beams.tolist() == [5 * 8 + 6]
    assert centered.ravel() == pytest.approx(np.repeat([1, 2j], 16), abs=1e-5)
    assert centering.restore(centered, beams) == pytest.approx(wave, abs=1e-5)


def test_mirror_images_keep_angles_and_delays():
    codec, channel = CsiNet(PANEL, 156), pilots()
    seen, plain = inputs_of(codec, channel)["features"], codec.prepare(channel[:, 0])[0]
    spectra = [(x.reshape(32, 2, -1, 2) ** 2).sum(axis=(1, 3)) for x in (seen, plain)]
    assert not np.allclose(seen, plain, atol=0.1)
    assert spectra[0] == pytest.approx(spectra[1], abs=1e-3)


def test_training_sees_what_the_bitstream_delivers():
    codec = make_codec("evcsinet", PANEL, 13, bits=100)
    report = precoders(pilots())[:, 0]
    features = codec.prepare(report)[0]
    losses = codec.training_loss({"features": features, "budgets": np.full((32, 1), 92, np.float32)}, False)
    delivered = sgcs(round_trip(codec, report[:, None]), report[:, None])
    assert 1 - keras.ops.convert_to_numpy(losses) == pytest.approx(delivered, abs=1e-4)


def test_one_checkpoint_serves_every_budget_and_rank():
    report = precoders(pilots(rx=2), rank=2)
    codecs = [make_codec("evcsinet", PANEL, 13, rank=2, bits=bits) for bits in (120, 301, 700)]
    assert [codec.num_bits for codec in codecs] == [120, 300, 700]
    scores = [sgcs(round_trip(codec, report), report).mean() for codec in codecs]
    assert 0.5 < scores[0] < scores[1] < scores[2]


def test_a_network_for_one_budget_refuses_another():
    with pytest.raises(CsiloopError, match="360, not 100"):
        make_codec("evcsinet", PANEL, 13, checkpoint="evcsinet-plain", bits=100)
    with pytest.raises(CsiloopError, match="sends 17 to 700 bits"):
        CsiNet(PANEL, 52, bits=16)


def test_csinet_beats_pca_on_its_own_channels():
    channel = pilots(delay_spread_ns=300, bearing_deg=0)
    network = make_codec("csinet", PANEL, 156, checkpoint="csinet-plain-cdl-a-300-fixed")
    pca = make_codec("pca-ad", PANEL, 156, components=1, taps=25)
    assert nmse_db(round_trip(network, channel), channel) < nmse_db(round_trip(pca, channel), channel)


def test_csinet_tells_its_distortion_on_its_own_channels():
    channel = 1e-4 * pilots(rx=2, model="uma", site_distance_m=200)
    codec = make_codec("csinet", PANEL, 156, rx_antennas=2, bits=400)
    bits = codec.encode(channel)
    error = 1e-8 * squared_error_ratio(codec.decode(bits), channel).mean()
    assert 10 * np.log10(codec.distortion(bits).mean() / error) == pytest.approx(0, abs=1)
