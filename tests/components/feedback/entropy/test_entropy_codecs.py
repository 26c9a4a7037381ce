"""`entropy-ev` and `entropy-ad` with their shipped weights. The codec contract covers what all codecs share."""

import hashlib
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from csiloop.components import CsiloopError, Example, Panel, make_codec
from csiloop.components.core.arrays import power, to_numpy
from csiloop.components.feedback.entropy import quantizer
from csiloop.components.feedback.entropy.codecs import EntropyAD, EntropyEV
from csiloop.components.feedback.entropy.encoder import SearchOptions, choose
from csiloop.components.metrics import nmse_db, sgcs, squared_error_ratio
from csiloop.components.precoders import subband_precoders
from csiloop.sim.channels.settings import Deployment
from csiloop.sim.channels.source import open_channels

PANEL, SMALL = Panel(2, 8, 2), Panel(2, 2, 2)


def cdl_channel(panel, users, tones):
    gnb = {"rows": panel.rows, "columns": panel.columns, "polarizations": panel.polarizations}
    deployment = Deployment(channel={"model": "cdl-c", "users": users}, gnb=gnb, ue={"antennas": 4})
    return open_channels(deployment)[:users].response("downlink", range(0, 12 * tones, 12))[:, 0]


def noise(*shape):
    return (np.random.default_rng(0).standard_normal((*shape, 2)) @ [1, 1j]).astype(np.complex64)


def round_trip(codec, report):
    return codec.decode(codec.encode(report))


def fixed_bits(count, length):
    """Bits that depend on no library's generator."""
    return np.unpackbits(np.frombuffer(hashlib.shake_128(b"csiloop").digest(count * length // 8), np.uint8)).reshape(
        count, -1
    )


@pytest.mark.parametrize("rank", [1, 2])
def test_on_unseen_cdl_it_matches_etype2_with_two_thirds_of_the_bits(rank):
    precoders = subband_precoders(cdl_channel(PANEL, 16, 52), np.arange(52) // 4, rank)
    standard = make_codec("etype2", PANEL, 13, rank=rank, combination=4)
    ours = make_codec("entropy-ev", PANEL, 13, rank=rank, bits=int(0.65 * standard.num_bits))
    held = round_trip(ours, precoders)
    assert sgcs(held, precoders).mean() > sgcs(round_trip(standard, precoders), precoders).mean()
    gram = np.einsum("bipf,bjpf->bfij", held.conj(), held)
    assert gram == pytest.approx(np.broadcast_to(np.eye(rank), gram.shape), abs=1e-5)


def test_the_phase_and_size_of_each_subband_are_free():
    precoders = subband_precoders(cdl_channel(SMALL, 8, 24), np.arange(24) // 4, 4)
    codec = make_codec("entropy-ev", SMALL, 6, rank=4, bits=200)
    plain, turned = (sgcs(round_trip(codec, v), precoders) for v in (precoders, precoders * noise(8, 4, 1, 6)))
    assert turned.mean() == pytest.approx(plain.mean(), abs=0.005)


@pytest.mark.parametrize("bits_per_value", [2, 6, 12])
def test_white_noise_comes_near_the_gaussian_bound_and_never_beats_it(bits_per_value):
    report = noise(16, 1, 8, 12)
    codec = make_codec("entropy-ad", Panel(2, 4), 12, bits=96 * bits_per_value)
    bits = codec.encode(report)
    held, bound_db = codec.decode(bits), -10 * np.log10(2) * bits_per_value
    assert bound_db < nmse_db(held, report) < 0.85 * bound_db + 3
    assert codec.distortion(bits) == pytest.approx(power(held - report).mean(axis=(1, 2, 3)), rel=0.3)


@pytest.mark.parametrize("name", ["entropy-ev", "entropy-ad"])
def test_more_bits_never_hurt_from_the_least_to_far_too_many(name):
    report = cdl_channel(SMALL, 6, 5)[:, :1]
    least = {"entropy-ev": 15, "entropy-ad": 39}[name]
    with pytest.raises(CsiloopError, match=f"{least} or more"):
        make_codec(name, SMALL, 5, bits=least - 1)
    scores = [
        sgcs(round_trip(make_codec(name, SMALL, 5, bits=bits), report), report).mean()
        for bits in (least, 80, 200, 500, 3000)
    ]
    assert scores == sorted(scores)
    assert scores[-1] > 0.9999


def test_a_budget_far_beyond_use_is_as_good_as_an_ample_one():
    report = noise(2, 1, 32, 52)
    ample, huge = (
        nmse_db(round_trip(make_codec("entropy-ad", PANEL, 52, bits=bits, paths=2), report), report)
        for bits in (30_000, 10**6)
    )
    assert huge < ample + 1 < -40


@pytest.mark.parametrize(("name", "score"), [("entropy-ev", sgcs), ("entropy-ad", squared_error_ratio)])
def test_the_refiner_s_gradient_is_the_slope_of_what_the_bits_decode_to(name, score):
    report = 1e-3 * cdl_channel(SMALL, 8, 6)[:, :1]
    codec = make_codec(name, SMALL, 6, bits=70)
    bits, weight = codec.encode(report), codec.network.refiner[-1]
    with tf.GradientTape() as tape:
        total = ops.sum(score(codec(report, training=True), report))
    gradient, start, scores = to_numpy(tape.gradient(total, weight)), to_numpy(weight), []
    for way in (1, -1):
        weight.assign(start + way * 0.01 * gradient / np.linalg.norm(gradient))
        scores.append(score(codec.decode(bits), report).sum())
    assert (scores[0] - scores[1]) / 0.02 == pytest.approx(np.linalg.norm(gradient), rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_the_gnb_gets_exactly_what_the_search_held_whatever_the_weights(seed):
    rng = np.random.default_rng(seed)
    panel, streams, tones = Panel(*map(int, rng.integers(1, (4, 5, 3)))), 1 + seed // 4, int(rng.integers(1, 7))
    codec = (EntropyEV, EntropyAD)[seed % 2 or panel.ports == 1](panel, tones, streams, bits=int(rng.integers(45, 300)))
    context = [np.float32(0.1 * rng.standard_normal(weight.shape)) for weight in codec.network.context]
    codec.network.set_weights(context + codec.network.get_weights()[len(context) :])
    model, reports = codec._model(), codec._normalized(noise(5, streams, panel.ports, tones) ** 3)
    chosen = choose(model, reports, model.code, SearchOptions(codec.moves, codec.trials, 4, 1))
    headers, received, _ = model.receive(model.write(chosen.headers[:, 0], chosen.points[:, 0], model.code), model.code)
    assert np.array_equal(headers, chosen.headers[:, 0])
    assert np.array_equal(received.ring, chosen.points["ring"][:, 0])
    assert np.array_equal(received.values[received.ring > 0], chosen.values[:, 0][received.ring > 0])


def test_both_ends_round_every_point_alike_on_the_outer_rings():
    codec = make_codec("entropy-ad", PANEL, 52, bits=30_000, paths=2)
    model = codec._model()
    bits, chosen = codec._encode(noise(12, 1, 32, 52), model)
    assert np.median(chosen.points["ring"]) > 30
    assert np.array_equal(model.receive(codec._stream(bits), model.code)[1].values, chosen.values[:, 0])


def test_the_tables_are_pinned():
    table = quantizer.tables()
    end_to_end = table.ring_edges + quantizer.TOTAL * np.arange(len(table.ring_edges))[:, None]
    digest = hashlib.sha256(b"".join((part + 0).tobytes() for part in table._replace(ring_edges=end_to_end)))
    assert digest.hexdigest()[:16] == "e960c3ecaa23d29c"


@pytest.mark.parametrize(
    ("name", "bits", "pinned"), [("entropy-ev", 200, "de2c99e36209fad5"), ("entropy-ad", 600, "94d038469c612d8a")]
)
def test_a_stream_means_the_same_on_every_machine_and_in_every_batch(name, bits, pinned):
    model, streams = make_codec(name, Panel(2, 4, 2), 9, bits=bits)._model(), fixed_bits(12, bits)
    code = model.header_code(np.array([bits]))
    values = model.receive(streams, code)[1].values
    assert np.array_equal(model.receive(streams[7:8], code)[1].values, values[7:8])
    whole = (quantizer.FINE * values).view(np.float32).astype("<i4")
    assert np.count_nonzero(whole) > bits
    assert hashlib.sha256(whole.tobytes()).hexdigest()[:16] == pinned


def test_the_validation_score_is_the_error_that_the_decoder_leaves():
    report = cdl_channel(SMALL, 8, 12)[:, :1]
    codec, whole_budget = make_codec("entropy-ad", SMALL, 12, bits=200, paths=5), SimpleNamespace(random=np.zeros)
    inputs = codec.training_inputs(Example(report, report, None, np.zeros(8), np.zeros(8)), whole_budget)
    scores_db = to_numpy(codec.training_loss({name: ops.convert_to_tensor(x) for name, x in inputs.items()}, False))
    errors_db = 10 * np.log10(squared_error_ratio(round_trip(codec, report), report) + 1e-3)
    # Only the real encoder tries other steps, and only for a few reports.
    assert np.median(abs(scores_db - errors_db)) < 0.01


@pytest.mark.parametrize("options", [{"bits": 50.5}, {"bits": "many"}, {"paths": 0}, {"rank": 5}])
def test_impossible_options_are_refused(options):
    with pytest.raises(CsiloopError, match=repr(*options.values())):
        make_codec("entropy-ev", PANEL, 13, **options)
