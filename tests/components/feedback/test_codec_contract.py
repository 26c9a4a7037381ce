"""What every codec in the catalogue, and each kind of a user's own, must do on the usual system and on random ones."""

import inspect
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from csiloop.components import (
    CODECS,
    ChannelCodec,
    CsiloopError,
    KerasCodec,
    Learned,
    MetricLoss,
    Panel,
    PrecoderCodec,
    make_codec,
    numpy_codec,
)
from csiloop.components.factory import NoCheckpointError, method_class
from csiloop.components.metrics import sgcs, squared_error_ratio
from csiloop.components.precoders import subband_precoders

USERS = 4
SCALES = (1e-12, 1e6)
# For the random systems, where the defaults would be too large for the report or slow.
SMALL = {
    "csinet": {"taps": 4, "latents": 12},
    "evcsinet": {"latents": 12, "blocks": 2},
    "entropy-ad": {"bits": 150},
    "entropy-ev": {"bits": 60},
    "dualnet": {"widths": (2,)},
    "pca-ad": {"basis_period": 3},
    "pca-ev": {"basis_period": 2},
}


def dense_pair(codec):
    encoder = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(8, "tanh")])
    codec.adopt_pair(encoder, keras.layers.Dense(2 * codec.panel.ports * codec.frequencies), latent_bits=6)


class OwnChannelNetwork(KerasCodec, ChannelCodec):
    def __init__(self, panel, frequencies, rx_antennas=1):
        super().__init__(panel, frequencies, rx_antennas)
        dense_pair(self)


class OwnPrecoderNetwork(KerasCodec, PrecoderCodec):
    def __init__(self, panel, frequencies, rank=1):
        super().__init__(panel, frequencies, rank)
        dense_pair(self)


OwnFunctions = numpy_codec(
    lambda report: (report.real > 0).reshape(len(report), -1) | (np.arange(report[0].size) == 0),
    lambda bits, shape, uplink: (bits.reshape(-1, *shape) - 0.5) * uplink[..., :1],
    reports="precoders",
    name="OwnFunctions",
)
OWN = {cls.__name__: cls for cls in (OwnChannelNetwork, OwnPrecoderNetwork, OwnFunctions)}
# Each codec on a small system with two streams, for the tests that trace or train it.
small_cases = pytest.mark.parametrize(
    "case", [(name, 2) for name in [*CODECS, *OWN]], indirect=True, ids=lambda c: c[0]
)
learned_cases = pytest.mark.parametrize(
    "case",
    [(name, 2) for name in [*CODECS, *OWN] if issubclass(method_class("codec", OWN.get(name, name)), Learned)],
    indirect=True,
    ids=lambda c: c[0],
)


def channels(rng, panel, rx, frequencies):
    """Three paths from random directions, [user, rx, port, frequency]."""
    sizes = (panel.columns, panel.rows, frequencies)
    ramps = [np.exp(2j * np.pi * rng.uniform(-0.2, 0, (USERS, 3, 1)) * np.arange(size)) for size in sizes]
    gains = rng.standard_normal((USERS, 3, rx, panel.polarizations, 2)) @ [1, 1j]
    paths = np.einsum("upaq,upc,upr,upf->uaqcrf", gains, *ramps)
    return paths.reshape(USERS, rx, panel.ports, frequencies).astype(np.complex64)


def build(name, panel, frequencies, options):
    """With shipped weights if some fit, and otherwise random ones: the contract holds for any."""
    try:
        return make_codec(name, panel, frequencies, **options)
    except NoCheckpointError:
        codec = method_class("codec", name)(panel, frequencies, **options)
        codec.mark_trained()
        return codec


def errors(codec, decoded, report):
    return squared_error_ratio(decoded, report) if codec.reports == "channel" else 1 - sgcs(decoded, report)


@pytest.fixture(
    scope="module", params=[(name, seed) for name in [*CODECS, *OWN] for seed in range(3)], ids="{0[0]}-{0[1]}".format
)
def case(request):
    """One batch of the users, the same users at each scale, and silence; with its bits and what they decode to."""
    name, seed = request.param
    keras.utils.set_random_seed(seed)
    method = OWN.get(name, name)
    rng, of_channel = np.random.default_rng(seed), method_class("codec", method).reports == "channel"
    panel, frequencies, streams, options = Panel(2, 8, 2), 52 if of_channel else 13, 1, {}
    if seed:
        rows, columns = [(1, 2), (2, 2), (1, 4), (2, 3), (1, 6)][rng.integers(5)]
        panel = Panel(rows, columns, 1 if of_channel and seed == 1 else 2)
        frequencies, streams, options = int(rng.integers(4, 19)), seed, SMALL.get(name, {})
    codec = build(method, panel, frequencies, options | {"rx_antennas" if of_channel else "rank": streams})
    report = channels(rng, panel, streams, codec.intervals * frequencies)
    if not of_channel:
        report = subband_precoders(report, np.arange(report.shape[-1]), streams)
    batch = np.concatenate([report, *(report * np.float32(scale) for scale in SCALES), np.zeros_like(report[:1])])
    uplink = channels(rng, panel, 1, 6 * frequencies)[np.arange(len(batch)) % USERS]
    bits = codec.encode(batch)
    return SimpleNamespace(
        name=name, codec=codec, batch=batch, uplink=uplink, bits=bits, decoded=codec.decode(bits, uplink)
    )


def test_shapes_and_bit_count(case):
    assert case.bits.dtype == np.uint8
    assert case.bits.shape == (len(case.batch), case.codec.num_bits)
    assert case.bits.max() == 1
    assert case.decoded.dtype == np.complex64
    assert case.decoded.shape == case.batch.shape
    assert case.codec.encode(case.batch[:0]).shape == (0, case.codec.num_bits)
    assert case.codec.decode(case.bits[:0], case.uplink[:0]).shape == case.batch[:0].shape


def test_catalogue_tells_the_truth(case):
    if case.name in OWN:
        pytest.skip("not in the catalogue")
    entry, codec = CODECS[case.name], case.codec
    assert (entry.reports, entry.needs_uplink) == (codec.reports, codec.needs_uplink)
    assert entry.learned == isinstance(codec, Learned)
    assert entry.selects_ports == getattr(codec, "selects_ports", False)
    assert set(entry.options) == set(list(inspect.signature(type(codec)).parameters)[3:])


def test_scale_does_not_matter(case):
    plain, *scaled = errors(case.codec, case.decoded[:-1], case.batch[:-1]).reshape(-1, USERS)
    for other in scaled:
        assert other == pytest.approx(plain, rel=0.02, abs=1e-5)


def test_silence_decodes_to_silence_or_to_some_precoder(case):
    if case.codec.reports == "channel":
        assert not case.decoded[-1].any()
    else:
        assert np.linalg.norm(case.decoded, axis=2) == pytest.approx(1, abs=1e-4)


def test_any_bits_decode_to_something_finite(case):
    codec = case.codec
    bits = (np.random.default_rng(0).random(case.bits.shape) < np.linspace(0, 1, len(case.bits))[:, None]).astype(int)
    decoded = codec.decode(bits, case.uplink)
    assert np.isfinite(decoded).all()
    if codec.reports == "channel":
        distortion = codec.distortion(bits.astype(np.uint8))
        assert distortion.shape == (len(bits),)
        assert (np.isfinite(distortion) & (distortion >= 0)).all()
    else:
        assert np.linalg.norm(decoded, axis=2) == pytest.approx(1, abs=1e-4)


def test_a_saved_copy_gives_the_same_bits_in_another_batch(case, tmp_path):
    keras.saving.save_model(case.codec, tmp_path / "codec.keras")
    copy, some = keras.saving.load_model(tmp_path / "codec.keras"), [2, 0]
    bits = copy.encode(keras.ops.convert_to_tensor(case.batch[some]))
    assert np.array_equal(bits, case.bits[some])
    assert squared_error_ratio(copy.decode(bits, case.uplink[some]), case.decoded[some]).max() < 1e-8


def test_bad_input_is_refused(case):
    for report in (case.batch[0], case.batch[..., 1:], case.batch * np.nan):
        with pytest.raises(CsiloopError):
            case.codec.encode(report)
    for bits in (case.bits[:, 1:], case.bits + 1):
        with pytest.raises(CsiloopError):
            case.codec.decode(bits, case.uplink)


def test_steps_keep_separate_states_and_pass_only_bits(case):
    codec, count = case.codec, 2 * case.codec.cycle_reports
    reports, uplink = [np.roll(case.batch[:USERS], turn, axis=0) for turn in range(count)], case.uplink[:USERS]
    sent, ue_state = [], None
    for report in reports:
        bits, ue_state = codec.encode_step(report, ue_state, noise_var=np.zeros(USERS))
        assert codec.has_memory or ue_state is None
        assert ((codec.sent_bits(bits) > 0) & (codec.sent_bits(bits) <= bits.shape[1])).all()
        sent.append(bits)
    assert np.array_equal(sent[0], case.bits[:USERS])
    assert [bits.shape for bits in sent[: count // 2]] == [bits.shape for bits in sent[count // 2 :]]

    # The gNB is another object, which has never seen a report, and gets no bit that is not sent.
    gnb, gnb_state, own_state = type(codec).from_config(codec.get_config()), None, None
    gnb.set_weights(codec.get_weights())
    for bits in sent:
        on_air = np.where(np.arange(bits.shape[1]) < codec.sent_bits(bits)[:, None], bits, 1)
        decoded, gnb_state = gnb.decode_step(on_air, gnb_state, uplink=uplink)
        expected, own_state = codec.decode_step(bits, own_state, uplink=uplink)
        assert np.array_equal(decoded, expected)
        assert codec.has_memory or (gnb_state is None and np.array_equal(decoded, codec.decode(bits, uplink)))


@small_cases
def test_steps_check_their_input(case):
    codec, report, uplink = case.codec, case.batch[:USERS], case.uplink[:USERS]
    first, ue_state = codec.encode_step(report)
    gnb_state = codec.decode_step(first, uplink=uplink)[1]
    second = codec.encode_step(report, ue_state)[0]
    for arguments, cause in [
        ((report[..., 1:], ue_state), "takes reports"),
        ((report * np.nan, ue_state), "NaN"),
        ((report, first), "state"),
        *(((report, ue_state, noise_var), "noise_var") for noise_var in (-1, np.nan, np.zeros(USERS + 1))),
    ]:
        with pytest.raises(CsiloopError, match=cause):
            codec.encode_step(*arguments)
    for bits, state, cause in [
        (second[:, 1:], gnb_state, "bit="),
        (second + 1, gnb_state, "0 and 1"),
        (second, 0, "state"),
    ]:
        with pytest.raises(CsiloopError, match=cause):
            codec.decode_step(bits, state, uplink=uplink)


def as_model(codec, case):
    report, uplink = (keras.Input(x.shape[1:], dtype="complex64") for x in (case.batch, case.uplink))
    return keras.Model([report, uplink], codec(report, uplink=uplink))


@small_cases
def test_a_model_and_a_traced_function_give_what_the_bits_give(case, tmp_path):
    model, inputs = as_model(case.codec, case), [case.batch, case.uplink]
    assert (model.output.shape, model.output.dtype) == ((None, *case.batch.shape[1:]), "complex64")
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[-1].name == case.codec.name
    traced = tf.function(case.codec).get_concrete_function(
        *(tf.TensorSpec((None, *x.shape[1:]), x.dtype) for x in inputs)
    )
    assert traced.output_shapes.as_list() == [None, *case.batch.shape[1:]]
    for result in (case.codec(*inputs).numpy(), traced(*inputs).numpy(), loaded.predict(inputs, 7, verbose=0)):
        assert result.dtype == np.complex64
        assert squared_error_ratio(result, case.decoded).max() < 1e-8
    with pytest.raises(CsiloopError, match="takes reports"):
        case.codec(keras.Input(case.batch.shape[2:], dtype="complex64"), uplink=model.inputs[1])


@learned_cases
def test_training_follows_the_bits_and_passes_finite_gradients(case):
    codec = type(case.codec).from_config(case.codec.get_config())
    codec.set_weights(case.codec.get_weights())
    report, direction = tf.constant(case.batch), np.roll(case.batch, 1, axis=2)
    with tf.GradientTape() as tape:
        tape.watch(report)
        decoded = codec(report, uplink=case.uplink, training=True)
        loss = MetricLoss("sgcs" if codec.reports == "precoders" else "nmse_db")(direction, decoded) + sum(codec.losses)
    # Only the gain is not rounded.
    assert squared_error_ratio(decoded.numpy(), case.decoded)[:-1].max() < 1e-5
    of_report, *of_weights = tape.gradient(loss, [report, *codec.trainable_weights])
    assert all(np.isfinite(tf.convert_to_tensor(gradient)).all() for gradient in [of_report, *of_weights])
    assert np.abs(of_report[:USERS]).max(axis=(1, 2, 3)).min() > 0


@learned_cases
def test_fit_trains_an_untrained_codec_that_then_sends_bits(case):
    codec, inputs = type(case.codec).from_config(case.codec.get_config()), [case.batch[:USERS], case.uplink[:USERS]]
    with pytest.raises(CsiloopError, match="untrained"):
        codec(*inputs)
    before, model = codec.network.get_weights(), as_model(codec, case)
    model.compile("adam", loss=MetricLoss("sgcs" if codec.reports == "precoders" else "squared_error_ratio"))
    losses = model.fit(inputs, inputs[0], batch_size=3, epochs=8, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    moved = [not np.array_equal(a, b) for a, b in zip(before, codec.network.get_weights(), strict=True)]
    assert sum(moved) >= 0.9 * len(codec.network.trainable_weights)
    assert (
        squared_error_ratio(model.predict(inputs, verbose=0), codec.decode(codec.encode(inputs[0]), inputs[1])).max()
        < 1e-8
    )
