import keras
import numpy as np
import pytest
from keras import ops

from csiloop.components import CODECS, UPSAMPLERS, Panel, PilotGrid
from csiloop.components.factory import method_class
from csiloop.sim import run
from csiloop.sim.scores.cost_measurement import operations_per_user
from csiloop.sim.scores.counting import count_operations
from csiloop.sim.signals.settings import System

REAL, COMPLEX = np.ones((3, 8, 8), np.float32), np.ones((3, 8, 8), np.complex64)


@pytest.mark.parametrize(
    ("run_once", "expected"),
    [
        (lambda: REAL @ REAL, 3 * 2 * 8**3),
        (lambda: COMPLEX @ COMPLEX, 3 * 8 * 8**3),
        (lambda: ops.matmul(COMPLEX, COMPLEX), 3 * 8 * 8**3),
        (lambda: np.einsum("...ij,jk->...ik", COMPLEX, COMPLEX[0]), 3 * 8 * 8**3),
        (lambda: COMPLEX * COMPLEX + REAL[0] * COMPLEX, 192 * (6 + 2 + 2)),
        (lambda: np.fft.ifft(COMPLEX), 24 * 5 * 8 * 3),
        (lambda: ops.fft((REAL, REAL)), 24 * 5 * 8 * 3),
        (lambda: np.linalg.solve(np.eye(6), np.ones((6, 2))), 2 / 3 * 6**3 + 2 * 6**2 * 2),
        (lambda: [row.sum() for row in np.asarray(REAL).reshape(3, -1)], 192),
    ],
)
def test_counts_equal_the_textbook_s(run_once, expected):
    (tally,) = count_operations(run_once)
    assert (tally.operations, tally.uncounted) == (pytest.approx(expected), set())


def test_counted_code_does_what_it_did_and_is_put_back():
    def work(results):
        x, rows = REAL.copy(), iter([1, 2])
        x[next(rows), :2] += REAL[0, 0]
        x *= 2
        results.append(x[:, 0, 0].tolist())

    code, results = work.__code__, []
    assert count_operations(lambda: work(results))[0].operations == 16 + 192
    assert results[-1] == [2, 4, 2]
    assert work.__code__ is code


def test_keras_layers_are_followed_into_and_shared_work_is_left_out():
    network = keras.Sequential([keras.layers.Conv2D(4, 3, padding="same", activation="relu"), keras.layers.Dense(5)])
    pictures = np.ones((8, 6, 7, 2), np.float32)
    per_pixel = 4 * (2 * 3 * 3 * 2 + 1 + 1) + 5 * (2 * 4 + 1)
    counted = operations_per_user(lambda users: (REAL @ REAL, network(pictures[:users])), 8)
    assert counted == pytest.approx(6 * 7 * per_pixel, abs=1)


def test_work_without_a_price_is_named():
    assert count_operations(lambda: np.linalg.pinv(REAL))[0].uncounted == {"pinv"}


@pytest.mark.parametrize("name", [*CODECS, *UPSAMPLERS])
def test_nothing_that_a_built_in_method_does_goes_uncounted(name):
    panel, entry = Panel(1, 4, 2), (CODECS | UPSAMPLERS)[name]
    grid = PilotGrid(48, 15e3, range(0, 48, 6), range(0, 48, 2))
    draw = np.random.default_rng(0).standard_normal((1, 1, 8, 48), np.float32).view(np.complex64)
    report, uplink = draw[..., :8], draw
    small = {key: n for key, n in {"phases": 1, "blocks": 1, "taps": 8, "bits": 96}.items() if key in entry.options}
    layer = method_class("codec" if name in CODECS else "upsampler", name)(
        panel, 8 if name in CODECS else grid, **small
    )
    if entry.learned:
        layer.mark_trained()
    job = (lambda: layer.decode(layer.encode(report), uplink)) if name in CODECS else (lambda: layer(report, uplink))
    (tally,) = count_operations(job)
    assert (tally.uncounted, tally.operations > report.size) == (set(), True)


def test_a_study_reports_the_paper_s_srcnn_at_two_operations_for_each_weight_and_entry():
    metrics = ["paper_size_parameters", "paper_size_flops", "upsampler_ms", "encoder_flops"]
    system = {"channel": {"model": "cdl-a", "users": 2}, "carrier": {"resource_blocks": 4}, "csi_rs": {"mode": "ideal"}}
    system["gnb"] = {"rows": 1, "polarizations": 1}
    narrow = method_class("upsampler", "srcnn")(Panel(1, 8), System(**system).grid, widths=(4, 4))
    narrow.mark_trained()
    table = run(system | {"metrics": metrics, "chain": [{"upsampler": narrow}, {"genie": True}]})
    costs = dict(zip(table.metric, table.value, strict=True))
    assert (len(table), costs["paper_size_parameters"]) == (4, 63_266)
    assert costs["paper_size_flops"] == pytest.approx(2 * 63_266 * 8 * 48, rel=0.01)
