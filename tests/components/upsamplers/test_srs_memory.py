import numpy as np
import pytest

from csiloop.components import CsiloopError, Panel, PilotGrid, make_upsampler
from csiloop.components.core.arrays import power
from csiloop.components.metrics import nmse_db
from csiloop.components.upsamplers.srs_memory import SrsMemory

PANEL, USERS = Panel(1, 8, 2), 4
GRID = PilotGrid(288, 15e3, range(0, 288, 48), range(0, 288, 2))


def noise(rng, shape):
    return (rng.normal(size=(*shape, 2)) @ [1, 1j] * 0.5**0.5).astype(np.complex64)


def links(rng, doppler, occasions=8, jitter_s=0.0):
    """A downlink [user, 1, port, subcarrier], and uplinks [occasion, ...] with its five paths and other phases."""
    steering = np.exp(2j * np.pi * (rng.random((USERS, 5, 1, 1)) * np.arange(8) + rng.random((USERS, 5, 2, 1))))
    waves = np.exp(-2j * np.pi * 15e3 * rng.uniform(0, 3e-6, (USERS, 5, 1)) * np.arange(288))
    times = np.arange(occasions + 1)[:, None, None]
    phases = rng.random((USERS, 5)) * (times > 0) + doppler * rng.uniform(-1, 1, (USERS, 5)) * times
    both = np.einsum("tul,ulp,ulk->tupk", np.exp(2j * np.pi * phases), steering.reshape(USERS, 5, -1), waves) / 5**0.5
    offsets = np.random.default_rng(0).uniform(-1, 1, (2, occasions, USERS, 1, 1)) * (times[1:, None] < occasions)
    both[1:] *= np.exp(2j * np.pi * (offsets[0] + jitter_s * 15e3 * offsets[1] * np.arange(288)))
    both = both[:, :, None].astype(np.complex64)
    return both[0], both[1:, ..., ::2]


def looks_of(uplinks, variances, occasions=8):
    memory, state = SrsMemory(PANEL, GRID, occasions), None
    for uplink, variance in zip(uplinks[:-1], variances, strict=False):
        state = memory.remember(uplink, state, np.full(len(uplink), variance))
    return memory(uplinks[-1], state, np.full(len(uplinks[-1]), variances[-1]))


def along(looks, channel):
    """The power of all looks along `channel`, over the channel's own, and the mean power of what is left."""
    gains = (looks * channel.conj()).sum(axis=(2, 3), keepdims=True) / power(channel).sum(axis=(2, 3), keepdims=True)
    return power(gains).sum(axis=1).mean(), power(looks - gains * channel).mean()


@pytest.mark.parametrize("jitter_s", [0, 200e-9])
def test_a_still_users_occasions_add_coherently_whatever_their_phase_and_timing(jitter_s):
    rng = np.random.default_rng(1)
    _, uplinks = links(rng, 0, jitter_s=jitter_s)
    looks = looks_of(uplinks + 3**0.5 * noise(rng, uplinks.shape), [3] * 8)
    signal, rest = along(looks[:, :1], uplinks[-1])
    assert signal / rest == pytest.approx(8 / 3, rel=0.1)
    # The first look outweighs the others, and their mean noise is one occasion's.
    assert looks.shape[1] == 4 and rest > 1.5 * 3 and along(looks, uplinks[-1])[1] == pytest.approx(3, rel=0.1)


def test_a_noisy_occasion_counts_less_and_old_ones_are_forgotten():
    rng = np.random.default_rng(2)
    _, uplinks = links(rng, 0, occasions=3)
    received = uplinks + np.sqrt([1, 100, 1], dtype=np.float32)[:, None, None, None, None] * noise(rng, uplinks.shape)
    assert along(looks_of(received, [1, 100, 1]), uplinks[-1])[1] == pytest.approx(1, rel=0.1)
    np.testing.assert_array_equal(looks_of(received, [1, 100, 1], 2), looks_of(received[1:], [100, 1], 2))


def test_looks_ignore_scale_and_other_users_and_survive_silence():
    rng = np.random.default_rng(3)
    _, uplinks = links(rng, 0.2)
    uplinks = uplinks + noise(rng, uplinks.shape)
    uplinks[:, 0] = 0
    together, alone = looks_of(uplinks, [1] * 8), looks_of(np.float32(1e-15) * uplinks[:, 1:2], [1e-30] * 8)
    np.testing.assert_allclose(power(1e15 * alone).sum(axis=1), power(together[1:2]).sum(axis=1), rtol=0.02, atol=0.01)
    assert not together[0].any() and np.isfinite(looks_of(uplinks, [0] * 8)).all()


@pytest.mark.parametrize("name", ["ul-wiener", "wiener-net"])
@pytest.mark.parametrize(("doppler", "snr_db", "gain_db"), [(0.01, -15, 1.5), (0.3, -15, 0.5), (0.5, 10, -0.3)])
def test_eight_occasions_help_at_a_cell_edge_and_do_no_harm_at_speed(name, doppler, snr_db, gain_db):
    rng, variance = np.random.default_rng(4), 10 ** (-snr_db / 10)
    downlink, uplinks = links(rng, doppler, jitter_s=40e-9)
    pilots, uplinks = GRID.measure(downlink), uplinks + np.float32(variance**0.5) * noise(rng, uplinks.shape)
    pilots = pilots + 0.1 * noise(rng, pilots.shape)
    upsampler, state = make_upsampler(name, PANEL, GRID, srs_occasions=8), None
    for uplink in uplinks[:-1]:
        state = upsampler.srs_memory.remember(uplink, state, np.full(USERS, variance))
    band, _ = upsampler.step(pilots, uplinks[-1], state, 0.01, variance)
    assert (
        nmse_db(band, downlink) < nmse_db(upsampler.estimate(pilots, uplinks[-1], 0.01, variance), downlink) - gain_db
    )


def test_a_step_starts_as_estimate_and_keeps_a_state_of_its_own():
    downlink, uplinks = links(np.random.default_rng(5), 0.1)
    pilots, buffer = GRID.measure(downlink), uplinks[0].copy()
    upsampler = make_upsampler("ul-wiener", PANEL, GRID, srs_occasions=3)
    band, first = upsampler.step(pilots, buffer)
    np.testing.assert_array_equal(band, upsampler.estimate(pilots, buffer))
    buffer[:] = uplinks[1]
    _, second = upsampler.step(pilots, buffer, first)
    np.testing.assert_array_equal(second.uplinks, uplinks[1::-1])
    assert first.filled.tolist() == [1] * USERS and len(first.uplinks) == 2
    assert type(upsampler).from_config(upsampler.get_config()).srs_occasions == 3
    assert make_upsampler("lmmse", PANEL, GRID).step(pilots)[1] is None
    with pytest.raises(CsiloopError, match="state from its last step"):
        upsampler.step(pilots[:1], buffer[:1], second)


@pytest.mark.parametrize("occasions", [0, 2.5, 33])
def test_other_counts_of_occasions_are_refused(occasions):
    with pytest.raises(CsiloopError, match="srs_occasions"):
        make_upsampler("ul-wiener", PANEL, GRID, srs_occasions=occasions)
