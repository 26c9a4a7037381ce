import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from csiloop.components import (
    CODECS,
    UPSAMPLERS,
    ChannelCodec,
    CsiloopError,
    KerasCodec,
    KerasUpsampler,
    Panel,
    make_codec,
    numpy_upsampler,
)
from csiloop.components.factory import method_class
from csiloop.sim import read_results, run
from csiloop.sim.runner.folder import RunFolder
from csiloop.sim.scores import traced_graph
from csiloop.sim.scores.base import UnknownCostError
from csiloop.sim.scores.costs import Cost
from csiloop.sim.scores.traced_graph import TracedGraph
from csiloop.sim.study import run_study

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="graphs are TensorFlow's")

REAL, COMPLEX, PICTURE = (
    np.ones((3, 8, 4), "float32"),
    np.ones((3, 8, 4), "complex64"),
    np.ones((1, 6, 10, 4), "float32"),
)
TABLE = tf.ones((20, 20))
UPSAMPLER_COSTS = ["upsampler_flops", "upsampler_parameters"]
CODEC_COSTS = ["encoder_flops", "decoder_flops", "codec_parameters"]
# The `small` scenario has 8 ports, 12 pilots and 144 subcarriers.
WEIGHTS = np.random.default_rng(0).normal(size=(12, 144)).astype(np.float32)


def built(layer, x):
    layer(x)
    return layer


@pytest.mark.parametrize(
    ("make", "x", "expected"),
    [
        (lambda: built(layers.Dense(5, "relu"), REAL), REAL, 24 * 5 * (2 * 4 + 1 + 1)),
        (lambda: built(layers.Conv2D(7, 3, padding="same"), PICTURE), PICTURE, 60 * 7 * (2 * 9 * 4 + 1)),
        (lambda: built(layers.Conv2D(6, 3, groups=2, use_bias=False), PICTURE), PICTURE, 32 * 6 * 2 * 9 * 2),
        (lambda: built(layers.Conv1D(5, 2, strides=2, use_bias=False), REAL), REAL, 12 * 5 * 2 * 2 * 4),
        (lambda: built(layers.DepthwiseConv2D(3, use_bias=False), PICTURE), PICTURE, 32 * 4 * 2 * 9),
        (lambda: built(layers.Conv2DTranspose(3, (1, 4), (1, 2), "same", use_bias=False), PICTURE), PICTURE, 240 * 24),
        (lambda: built(layers.BatchNormalization(), REAL), REAL, 96 * 2),
        (lambda: lambda x: ops.matmul(x, COMPLEX[0].T), COMPLEX, 8 * 24 * 4 * 8),
        (lambda: lambda x: ops.matmul(ops.swapaxes(x, 1, 2), x), COMPLEX, 3 * 8 * 4 * 8 * 4),
        (lambda: lambda x: tf.einsum("...ij,...kj->...ik", x, x), COMPLEX, 3 * 8 * 8 * 4 * 8),
        (lambda: lambda x: tf.einsum("bij,cij->bc", x, x), REAL, 2 * 9 * 32),
        (lambda: lambda x: x * x + 0.5 * x + x * ops.cast(ops.real(x), "complex64"), COMPLEX, 96 * (6 + 4 * 2)),
        (lambda: lambda x: tf.einsum("bij->bj", x), COMPLEX, 2 * 96),
        (lambda: lambda x: ops.fft((x, x)), REAL, 24 * 5 * 4 * 2),
        (lambda: lambda x: ops.fft2((x, x)), REAL, 3 * 5 * 32 * 5),
        (lambda: lambda x: ops.linalg.solve(x[:, :4], x[:, :4, :2]), REAL, 3 * (2 / 3 * 4**3 + 2 * 4**2 * 2)),
        (lambda: lambda x: ops.fori_loop(2, 7, lambda _, y: y * y, x), REAL, 5 * (96 + 2)),
        (lambda: tf.function(lambda x: x * x), REAL, 96),
        (lambda: lambda x: x + tf.matmul(TABLE, ops.exp(TABLE), transpose_b=True)[:8, :4], REAL, 96),
    ],
)
def test_a_graph_has_the_textbook_s_operations_without_its_tables(make, x, expected):
    assert TracedGraph(make(), [x]).flops == pytest.approx(expected)


def test_a_recurrent_layer_is_counted_at_every_step():
    gates = 3 * 8 * 2 * (4 + 32) * 4 * 32
    assert gates < TracedGraph(built(layers.LSTM(32), REAL), [REAL]).flops < 1.12 * gates


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (np.tanh, "cannot be traced"),
        (lambda x: tf.numpy_function(np.tanh, [x], "float32"), "PyFunc"),
        (lambda x: tf.cond(x[0, 0, 0] > 0, lambda: x * x, lambda: x), "If"),
        (lambda x: tf.while_loop(lambda y: y[0, 0, 0] < 9, lambda y: [2 * y], [x]), "depends on the data"),
        (lambda x: tf.linalg.svd(x), "Svd"),
        (lambda x: tf.matmul(x, x, transpose_a=True), "BatchMatMul"),
        (lambda x: 2 * tf.unique(x[0, 0])[0], "Unique"),
    ],
)
def test_a_graph_that_cannot_be_priced_whole_has_no_count(function, reason):
    with pytest.raises(UnknownCostError, match=reason):
        _ = TracedGraph(function, [REAL]).flops
    assert not tf.config.functions_run_eagerly()


@pytest.fixture
def costs(small):
    """The values of one chain's metrics, and the study's notes."""

    def of(metrics, overrides=None, **chain):
        system = small(overrides)
        for kind, shape in {"codec": 12, "upsampler": system.grid}.items():
            if hasattr(chain.get(kind), "adopt") and isinstance(chain[kind], type):
                chain[kind] = chain[kind](system.gnb.panel, shape)
        results, _ = run_study(small(overrides, metrics=metrics, chain=[{"name": "mine"} | chain]))
        values = dict(zip(results.table.metric, results.table.value, strict=True))
        return [values[name] for name in metrics], " ".join(results.notes)

    return of


def product(pilots):
    return pilots @ WEIGHTS


class Stretch(KerasUpsampler):
    def __init__(self, panel, grid):
        super().__init__(panel, grid)
        swap = (1, 3, 2)
        stack = [layers.Permute(swap), layers.Dense(144, use_bias=False), layers.Permute(swap), self.last()]
        self.adopt(keras.Sequential([keras.Input((8, 12, 2)), *stack]))
        self.mark_trained()

    def last(self):
        return layers.Identity()


class DenseCodec(KerasCodec, ChannelCodec):
    def __init__(self, panel, frequencies):
        super().__init__(panel, frequencies)
        encoder = keras.Sequential([layers.Flatten(), layers.Dense(300, "tanh")])
        self.adopt_pair(encoder, keras.Sequential([layers.Dense(100), layers.Dense(192)]))
        self.mark_trained()


def ending_in(function):
    return type("Ending", (Stretch,), {"last": lambda _: layers.Lambda(function, output_shape=lambda shape: shape)})


def test_a_user_s_keras_networks_are_counted(costs):
    (flops, parameters), notes = costs(UPSAMPLER_COSTS, upsampler=Stretch)
    # Bringing a pilot to unit power takes 11 operations. Joining a subcarrier's planes and scaling it back take 6.
    assert flops == pytest.approx(8 * (2 * 2 * 12 * 144 + 11 * 12 + 6 * 144), rel=0.005)
    assert (parameters, notes) == (12 * 144, "")
    (encoder, decoder, parameters), _ = costs(CODEC_COSTS, codec=DenseCodec)
    assert (encoder, decoder) == pytest.approx((2 * 192 * 300, 2 * 100 * (300 + 192)), rel=0.04)
    assert parameters == 193 * 300 + 301 * 100 + 101 * 192


def test_frozen_weights_are_parameters_and_running_statistics_are_not(costs):
    class Frozen(Stretch):
        def last(self):
            return layers.BatchNormalization()

        def mark_trained(self):
            super().mark_trained()
            self.trainable = False

    assert costs(["upsampler_parameters"], upsampler=Frozen) == ([12 * 144 + 4], "")


@pytest.mark.parametrize("hide", [np.asarray, tf.constant, tf.Variable, lambda x: keras.Variable(x, trainable=False)])
def test_weights_that_keras_cannot_see_leave_the_parameters_empty(costs, hide):
    hidden = hide(WEIGHTS[0, :2])
    (flops, parameters), notes = costs(UPSAMPLER_COSTS, upsampler=ending_in(lambda x: x * hidden))
    assert (flops > 0, math.isnan(parameters)) == (True, True)
    assert "'mine' has no upsampler_parameters, because Ending declares none and reads a" in notes


def test_work_outside_the_graph_leaves_the_costs_empty(costs):
    class Filtered(Stretch):
        def estimate(self, *inputs):
            return np.fft.fft(super().estimate(*inputs))

    class Whitened(DenseCodec):
        def to_bits(self, report):
            return super().to_bits(np.fft.fft(report))

    class Wider(method_class("codec", "pca-ad")):
        pass

    opaque = ending_in(lambda x: tf.ensure_shape(tf.numpy_function(np.tanh, [x], "float32"), x.shape))
    for metrics, chain, reason in [
        (UPSAMPLER_COSTS, {"upsampler": product}, "product declares none and works outside a Keras graph"),
        (UPSAMPLER_COSTS, {"upsampler": opaque}, "PyFunc"),
        (UPSAMPLER_COSTS, {"upsampler": Filtered}, "its own estimate"),
        (CODEC_COSTS, {"codec": Whitened}, "its own to_bits"),
        (CODEC_COSTS, {"codec": Wider}, "Wider declares none and works outside a Keras graph"),
    ]:
        values, notes = costs(metrics, **chain)
        assert np.isnan(values).all()
        assert reason in notes


def test_a_class_declares_its_costs_and_its_subclass_does_not_inherit_them(costs):
    class Product(numpy_upsampler(product)):
        upsampler_parameters = WEIGHTS.size

        def upsampler_flops(self, pilots):
            return 4 * pilots[0].size * self.grid.subcarriers

    assert costs(UPSAMPLER_COSTS, upsampler=Product) == ([4 * 96 * 144, 12 * 144], "")
    assert np.isnan(costs(UPSAMPLER_COSTS, upsampler=type("Other", (Product,), {}))[0]).all()
    for wrong in (-1, math.nan, "many", np.ones(2)):
        with pytest.raises(CsiloopError, match="upsampler_flops should be one number"):
            costs(["upsampler_flops"], upsampler=type("Wrong", (Product,), {"upsampler_flops": wrong}))


def test_another_back_end_has_the_same_formulas_and_no_graphs(costs, monkeypatch):
    chain, metrics = (
        {"codec": "pca-ad", "upsampler": "linear"},
        [*CODEC_COSTS, "upsampler_parameters", "upsampler_flops"],
    )
    (*known, _), _ = costs(metrics, **chain)
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    (*same, flops), notes = costs(metrics, **chain)
    assert (same, math.isnan(flops), "KERAS_BACKEND" in notes) == (known, True, True)


def test_an_empty_cost_and_its_reason_survive_a_kill_and_reach_every_output(small, tmp_path, monkeypatch, caplog):
    figures = [
        {"name": "curve", "metric": "nmse_db", "x": "upsampler_flops", "log_x": True},
        {"name": "bars", "kind": "bars", "metric": "upsampler_flops", "x": "chain", "log_y": True},
        {"name": "by-cost", "kind": "bars", "metric": "nmse_db", "x": "upsampler_flops"},
        {"name": "alone", "metric": "nmse_db", "x": "upsampler_flops", "log_x": True, "where": {"chain": "mine"}},
    ]
    chains = [{"name": "mine", "upsampler": product}, {"upsampler": "linear"}]
    scenario = small(metrics=["nmse_db", "upsampler_flops"], chain=chains, figure=figures, baseline="linear")
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "publish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(scenario, tmp_path)
    monkeypatch.delattr(Cost, "measure")
    caplog.clear()
    run(scenario, tmp_path)
    note = "has no upsampler_flops, because product declares none and works outside a Keras graph"
    page = (tmp_path / "report.html").read_text()
    assert all(note in text for text in (caplog.text, page, read_results(tmp_path).notes[0]))
    assert "mine,all,upsampler_flops,,,,12," in (tmp_path / "results.csv").read_text()
    assert (">nan<" in page, len(list(tmp_path.glob("*.png")))) == (False, 4)


@pytest.mark.parametrize("name", CODECS | UPSAMPLERS)
def test_every_built_in_method_has_its_costs(small, costs, name):
    kind, entry = "codec" if name in CODECS else "upsampler", (CODECS | UPSAMPLERS)[name]
    options = {"phases": 1, "blocks": 1, "taps": 8, "bits": 96, "latents": 24}
    options = {key: value for key, value in options.items() if key in entry.options}
    system = small()
    shape = system.grid if kind == "upsampler" else 12 if entry.reports == "channel" else 3
    layer = method_class(kind, name)(system.gnb.panel, shape, **options)
    if entry.learned:
        layer.mark_trained()
    (*flops, parameters), notes = costs(CODEC_COSTS if kind == "codec" else UPSAMPLER_COSTS, **{kind: layer})
    assert (notes, parameters > 0) == ("", entry.learned or name == "entropy-track")
    assert min(flops) > 0 or name.startswith("perfect")


def test_the_paper_s_srcnn_takes_two_operations_for_each_weight_and_entry(small):
    system = small()
    narrow = method_class("upsampler", "srcnn")(system.gnb.panel, system.grid, widths=(4, 4))
    narrow.mark_trained()
    metrics = ["paper_size_parameters", "paper_size_flops", "upsampler_ms", "encoder_flops"]
    table = run(small(metrics=metrics, chain=[{"upsampler": narrow}, {"genie": True}]))
    costs = dict(zip(table.metric, table.value, strict=True))
    assert (len(table), costs["paper_size_parameters"], costs["upsampler_ms"] > 0) == (4, 63_266, True)
    assert costs["paper_size_flops"] == pytest.approx(2 * 63_266 * 8 * 144, rel=0.01)


def test_type1_tries_every_codeword_in_every_subband_and_the_eigenvectors_are_left_out(costs):
    # Four columns give 16 beams, each with 4 co-phases.
    (one, _), (four, _) = (costs(["encoder_flops"], {"ue.antennas": count}, codec="type1") for count in (1, 4))
    assert one == four == [pytest.approx(64 * 3 * 8 * 8, rel=0.1)]


def test_a_codec_with_memory_is_costed_on_its_first_report(costs):
    metrics, slots = [*CODEC_COSTS, "encoder_ms"], {"channel.slots": 4}
    (*every, _), _ = costs(metrics, slots, codec={"name": "pca-ad"})
    (*first, time), _ = costs(metrics, slots, codec={"name": "pca-ad", "basis_period": 4})
    assert (first, time > 0) == (every, True)


def test_a_sweep_of_the_bits_traces_each_half_once(small, monkeypatch):
    traces, system = [], small()
    monkeypatch.setattr(traced_graph, "TracedGraph", lambda *given: traces.append(given) or TracedGraph(*given))
    chains = []
    for bits, latents in ((60, 24), (90, 24), (60, 48)):
        layer = method_class("codec", "csinet")(system.gnb.panel, 12, bits=bits, taps=8, latents=latents)
        layer.mark_trained()
        chains.append({"name": f"{bits} bits, {latents} latents", "codec": layer})
    few, same, more = run(small(metrics=["encoder_flops"], chain=chains)).value
    assert (len(traces), few) == (2, same)
    assert more - few == pytest.approx(2 * 128 * 24, rel=0.1)


def reports(codec, count=2):
    shape = (count, codec.streams, codec.panel.ports, 2 * codec.frequencies)
    return np.random.default_rng(0).standard_normal(shape, np.float32).view(np.complex64)


# Each pair was counted by intercepting every NumPy call and operator of the codec, on 32 ports. The Type II
# encoders' beam powers are a closed form in that count: 136 complex sums and a real product of 46 by 256.
@pytest.mark.parametrize(
    ("name", "frequencies", "options", "encoder", "decoder"),
    [
        ("type1", 13, {}, 3_471_000, 5_780),
        ("type1", 18, {"rank": 4}, 14_360_000, 30_700),
        ("type2", 13, {"beams": 2, "psk": 4}, 191_100, 14_900),
        ("type2", 13, {"beams": 4, "subband_amplitude": True}, 470_600, 24_900),
        ("etype2", 13, {"combination": 1}, 633_200, 16_600),
        ("etype2", 13, {"combination": 8}, 1_718_000, 40_600),
        ("etype2", 18, {"combination": 6, "rank": 4}, 4_552_000, 158_000),
        ("pca-ev", 13, {"components": 3, "coefficient_bits": 2}, 340_400, 23_600),
        ("pca-ad", 52, {"rx_antennas": 4, "components": 8}, 35_470_000, 528_700),
        ("pca-ad", 52, {"rx_antennas": 4, "coefficient_bits": 2, "taps": 36}, 6_709_000, 169_700),
    ],
)
def test_a_formula_is_near_a_count_of_every_call(name, frequencies, options, encoder, decoder):
    codec = make_codec(name, Panel(2, 8, 2), frequencies, **options)
    assert codec.encoder_flops(reports(codec)) == pytest.approx(encoder, rel=0.1)
    # That count includes checking the bits and reading their fields, which the formulas leave out.
    assert 0.7 * decoder < codec.decoder_flops(codec.encode(reports(codec))) < decoder


@pytest.mark.parametrize("name", ["entropy-ev", "entropy-ad"])
def test_an_entropy_codec_pays_for_every_call_of_its_network(name, monkeypatch):
    """A dense report has bits for all its 96 coefficients. A search of one path predicts each once, as the gNB does."""
    monkeypatch.setattr("csiloop.components.feedback.entropy.codecs._RETRIES", 0)
    one, four = (make_codec(name, Panel(1, 4, 2), 12, bits=3000, paths=paths) for paths in (1, 4))
    groups = one.network.context, one.network.refiner
    context, refiner = (96 * 2 * sum(math.prod(group[layer].shape) for layer in (1, 3, 5)) for group in groups)
    report = np.tile(reports(one, 1), (3, 1, 1, 1))
    searches = len(one.trials) + 1 if len(one.trials) > 1 else 1
    assert searches * context < one.encoder_flops(report) < 1.2 * (searches + 0.5) * context
    assert four.encoder_flops(report) - one.encoder_flops(report) == pytest.approx(3 * context, rel=0.1)
    assert context + refiner < one.decoder_flops(np.zeros((3, 3000), np.uint8)) < 1.2 * (context + refiner)
