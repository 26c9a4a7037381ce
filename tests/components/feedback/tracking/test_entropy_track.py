"""`entropy-track` from end to end. test_codec_contract.py covers what it shares with the other codecs."""

import hashlib

import keras
import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, make_codec
from csiloop.components.metrics import squared_error_ratio
from csiloop.components.predictors.alignment import phase_and_timing

PANEL, PILOTS = Panel(2, 4, 2), 16


def moving(seed, doppler, users=2, rx=1, paths=4, panel=PANEL, pilots=PILOTS):
    """The channel [user, rx, port, pilot] as a function of time, with Dopplers up to `doppler` turns a period."""
    rng = np.random.default_rng(seed)
    spans = ((panel.columns, 1), (panel.rows, 1), (pilots, -0.4))
    ramps = [np.exp(2j * np.pi * span * rng.random((users, paths, 1)) * np.arange(size)) for size, span in spans]
    gains = rng.normal(0, (2 * paths) ** -0.5, (users, paths, rx, panel.polarizations, 2)) @ [1, 1j]
    turns = rng.uniform(-doppler, doppler, (users, paths))

    def at(time):
        h = np.einsum("up,upaq,upc,upr,upf->uaqcrf", np.exp(2j * np.pi * turns * time), gains, *ramps)
        return h.reshape(users, rx, panel.ports, pilots).astype(np.complex64)

    return at


def impaired(h, time, noise_var=0.0):
    """With noise, and a phase and a timing of its own."""
    rng = np.random.default_rng(time)
    phase, delay = rng.uniform(-0.5, 0.5, (2, len(h), 1, 1, 1))
    noise = rng.normal(0, np.sqrt(noise_var / 2), (*h.shape, 2)) @ [1, 1j]
    return h * np.exp(2j * np.pi * (phase + delay * np.arange(h.shape[3]) / h.shape[3])) + noise


def error_db(held, truth):
    """After fitting a phase and a timing."""
    return 10 * np.log10(squared_error_ratio(held * phase_and_timing(truth, held), truth).mean())


def run(codec, channel, reports, noise_var=0.0):
    """What the gNB held after each report, and both last states."""
    ue, gnb, held = None, None, []
    for time in range(reports):
        bits, ue = codec.encode_step(impaired(channel(time), time, noise_var), ue, noise_var)
        decoded, gnb = codec.decode_step(bits, gnb)
        assert shared_digest(ue.track) == shared_digest(gnb)
        held.append(decoded)
    return held, ue, gnb


def shared_digest(track):
    """Of all that steers the stream."""
    fields = [track.size, track.reports, track.error_level, track.newcomers]
    for user, size in enumerate(track.size):
        fields += [field[user, :size] for field in (track.atoms, track.past, track.bases, track.means, track.laws)]
    return hashlib.sha256(b"".join(field.tobytes() for field in fields)).hexdigest()[:16]


def track(bits=60, **options):
    return make_codec("entropy-track", PANEL, PILOTS, bits=bits, **options)


def test_it_learns_a_moving_channel_and_holds_it_for_each_slot():
    channel, codec = moving(0, doppler=0.25), track(ahead=1.2)
    held, _, state = run(codec, channel, 20, noise_var=0.01)
    assert error_db(channel(19), channel(20.2)) > -3
    assert error_db(held[-1], channel(20.2)) < -18
    for ahead, most_db in ((0, -16), (0.8, -17), (1.6, -17), (2.7, -13)):
        assert error_db(codec.at(state, ahead), channel(19 + ahead)) < most_db
    assert error_db(held[-1], channel(20.6)) > -12


def test_it_reaches_back_to_the_present_from_far_ahead():
    channel, codec = moving(1, doppler=0.15), track(ahead=3)
    assert error_db(codec.at(run(codec, channel, 20)[2], 0), channel(19)) < -16


def test_a_first_report_keeps_phase_timing_and_scale_and_is_no_worse_than_entropy_ad():
    h = 3e-5 * moving(2, doppler=0, users=12, paths=12)(0)
    for bits in (60, 400):
        ours, theirs = track(bits, ahead=0), make_codec("entropy-ad", PANEL, PILOTS, bits=bits)
        errors = [squared_error_ratio(codec.decode(codec.encode(h)), h).mean() for codec in (ours, theirs)]
        assert errors[0] < errors[1]


def test_distortion_tells_the_error_that_coding_left():
    channel, codec = moving(3, doppler=0.02, users=4, paths=40), track(ahead=0)
    held, _, state = run(codec, lambda time: 100 * channel(time), 8)
    truth = 100 * channel(7)
    errors = (abs(held[-1] * phase_and_timing(truth, held[-1]) - truth) ** 2).mean(axis=(1, 2, 3))
    assert abs(np.log2(codec.distortion(np.zeros((4, 60)), state) / errors)).max() < 1


def test_a_rank_limit_spends_the_bits_on_the_strongest_direction():
    channel = moving(4, doppler=0.02, rx=4, paths=8)
    truth, shares = channel(10).transpose(0, 3, 1, 2), []
    for rank in (None, 1):
        held = run(track(40, rx_antennas=4, rank=rank), channel, 10)[0][-1]
        precoders = np.linalg.svd(held.transpose(0, 3, 1, 2), full_matrices=False)[2][..., 0, :, None].conj()
        shares.append((abs(truth @ precoders) ** 2).sum() / (np.linalg.svd(truth, compute_uv=False)[..., 0] ** 2).sum())
    assert not held[:, 1:].any()
    assert shares[1] > max(shares[0] + 0.03, 0.9)
    # The mixes follow each pilot's strongest direction, so they gather more power than any one mix for the whole band.
    held = run(track(200, rx_antennas=4, rank=1), channel, 10)[0][-1]
    wideband = np.linalg.svd(channel(10).reshape(2, 4, -1), compute_uv=False)[:, 0] ** 2
    assert (abs(held) ** 2).sum() > 1.05 * wideband.sum()


def test_both_ends_recover_from_lost_reports():
    channel, codec = moving(5, doppler=0.2), track()
    _, before, gnb = run(codec, channel, 14)
    ue = before
    for time in (14, 15):
        ue = codec.encode_step(impaired(channel(time), time), ue)[1]
        coasted, gnb = codec.miss_step(gnb)
    assert error_db(coasted, channel(16)) < -12
    rewound = codec.rewind(ue, before, 2)
    assert rewound.predictor is ue.predictor
    bits, ue = codec.encode_step(impaired(channel(16), 16), rewound)
    held, gnb = codec.decode_step(bits, gnb)
    assert shared_digest(ue.track) == shared_digest(gnb)
    assert error_db(held, channel(17)) < -17

    assert codec.miss_step(None) == (None, None)
    bits, ue = codec.encode_step(channel(17), codec.rewind(ue, None, 1))
    assert shared_digest(ue.track) == shared_digest(codec.decode_step(bits)[1])


@pytest.mark.parametrize("scale", [1, 1e-8, 1e8])
def test_it_starts_again_on_another_channel(scale):
    first, second = moving(6, doppler=0.01), moving(7, doppler=0.01)
    held, _, state = run(track(ahead=0), lambda time: first(time) if time < 8 else scale * second(time), 40)
    assert (state.reports < 40).all()
    assert error_db(held[-1], scale * second(39)) < -20


def test_paths_that_have_died_out_do_not_get_in_the_way():
    scenes, codec = [moving(seed, doppler=0.05, paths=5) for seed in range(10, 16)], track(ahead=0)

    def channel(time):
        return sum(scene(time) * np.exp(-((time / 15 - index) ** 2)) for index, scene in enumerate(scenes))

    held, _, state = run(codec, channel, 75, noise_var=0.01)
    assert (state.reports == 75).all()
    fresh = run(codec, lambda time: channel(50 + time), 25, noise_var=0.01)[0]
    assert error_db(held[-1], channel(74)) < error_db(fresh[-1], channel(74)) + 2


def test_a_full_list_makes_room_for_new_atoms():
    state = run(track(100, ahead=0), moving(10, doppler=0, users=1, paths=60), 60)[2]
    assert state.size[0] > 0.9 * state.atoms.shape[1]
    assert state.ages[0, : state.size[0]].min() < 12
    assert state.reports[0] == 60


@pytest.mark.parametrize("seed", range(18))
def test_the_ends_stay_in_step_on_any_system_and_budget(seed):
    rng = np.random.default_rng(seed)
    panel = Panel(*rng.choice([1, 2, 3], 2).tolist(), int(rng.integers(1, 3)))
    pilots, rx, bits = int(rng.choice([1, 2, 7])), int(rng.integers(1, 5)), [24, 31, 45, 100, 700, 20_000][seed % 6]
    codec = make_codec("entropy-track", panel, pilots, rx_antennas=rx, bits=bits, rank=int(rng.integers(1, rx + 1)))
    channel, sizes = moving(seed, 0.5, rx=rx, panel=panel, pilots=pilots), [1, 1, 30, 1e-3, 0, 0, 1, 1]
    assert np.isfinite(run(codec, lambda time: sizes[time] * channel(time), len(sizes), seed % 2)[0]).all()


def test_a_step_depends_on_no_other_user_and_leaves_its_state_alone():
    channel, codec = moving(8, doppler=0.1, users=3), track()
    _, ue, gnb = run(codec, channel, 4)
    digests, order = (shared_digest(ue.track), shared_digest(gnb)), [2, 0]
    bits = codec.encode_step(channel(4), ue)[0]
    held = codec.decode_step(bits, gnb)[0]
    codec.miss_step(gnb), codec.at(gnb, 5), codec.rewind(ue, ue, 1)
    assert (shared_digest(ue.track), shared_digest(gnb)) == digests
    ue, gnb = (keras.tree.map_structure(lambda x: x[order], state) for state in (ue, gnb))
    assert np.array_equal(codec.encode_step(channel(4)[order], ue)[0], bits[order])
    assert np.array_equal(codec.decode_step(bits[order], gnb)[0], held[order])


def test_any_run_of_bits_decodes_to_finite_values():
    codec, rng, state = track(300, rx_antennas=2), np.random.default_rng(0), None
    for _ in range(40):
        bits = rng.random((6, 300)) < np.array([0, 0.1, 0.5, 0.5, 0.9, 1])[:, None]
        held, state = codec.decode_step(bits, state)
        assert all(np.isfinite(x).all() for x in (held, codec.distortion(bits, state), *state))


PINNED = (
    "905355d6af4057fccf31a92b8923cd125387e58065ebc9242f2523b158f3537264cf1a55a044a48d708ffe3a58da2a9639a452aebb49ce7c"
    "734774db8e86f5d600fb35af0d5aa9b0b4ee43c1111cd6ea060b5a9505c9fafd2cee55618d0c4cee31a953f2e8878800c80ba318122b2a1a"
    "187b79b34c9afbf84db1d1d614ed7e5ccedd72fac77e02bf0f9b8f75f0182bcc3210e879360443babb32ef4313ea385f3669b65d74a4ba04"
)


def test_a_pinned_stream_decodes_to_the_same_last_bit():
    """A new stream needs new values here: the bits that `run` sends for this channel, and the digest."""
    codec, state = track(64), None
    for bits in np.unpackbits(np.frombuffer(bytes.fromhex(PINNED), np.uint8)).reshape(21, 1, 64):
        held, state = codec.decode_step(bits, state)
    assert error_db(held, moving(9, doppler=0.1, users=1)(21)) < -17
    assert shared_digest(state) == "ac33c829f7aaa271"


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"bits": 23}, "bits"), ({"bits": 60.5}, "bits"), ({"paths": 0}, "paths"), ({"ahead": -1}, "ahead")]
    + [({"rank": rank}, "rank") for rank in (0, 2, True)],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(CsiloopError, match=cause):
        track(**options)


def test_a_state_of_another_batch_or_codec_is_refused():
    codec = track()
    bits, ue = codec.encode_step(moving(0, 0)(0))
    for other, given in ((codec, bits[:1]), (track(90), np.zeros((2, 90)))):
        with pytest.raises(CsiloopError, match="state"):
            other.decode_step(given, ue.track)
    with pytest.raises(CsiloopError, match="state"):
        codec.at(ue, 1)
