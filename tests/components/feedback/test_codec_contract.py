"""What every codec in the catalogue must do, on the usual system and on seeded random ones."""

import inspect
from types import SimpleNamespace

import keras
import numpy as np
import pytest

from csiloop.components import CODECS, CsiloopError, Learned, Panel, make_codec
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
}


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
    scope="module", params=[(name, seed) for name in CODECS for seed in range(3)], ids="{0[0]}-{0[1]}".format
)
def case(request):
    """One batch of the users, the same users at each scale, and silence; with its bits and what they decode to."""
    name, seed = request.param
    rng, of_channel = np.random.default_rng(seed), CODECS[name].reports == "channel"
    panel, frequencies, streams, options = Panel(2, 8, 2), 52 if of_channel else 13, 1, {}
    if seed:
        rows, columns = [(1, 2), (2, 2), (1, 4), (2, 3), (1, 6)][rng.integers(5)]
        panel = Panel(rows, columns, 1 if of_channel and seed == 1 else 2)
        frequencies, streams, options = int(rng.integers(4, 19)), seed, SMALL.get(name, {})
    codec = build(name, panel, frequencies, options | {"rx_antennas" if of_channel else "rank": streams})
    report = channels(rng, panel, streams, frequencies)
    if not of_channel:
        report = subband_precoders(report, np.arange(frequencies), streams)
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
    entry, codec = CODECS[case.name], case.codec
    assert (entry.reports, entry.needs_uplink) == (codec.reports, codec.needs_uplink)
    assert entry.learned == isinstance(codec, Learned)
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
