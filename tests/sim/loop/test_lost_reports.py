import numpy as np
import pytest

from csiloop.components import CsiloopError
from csiloop.sim import run
from csiloop.sim.loop.lost_reports import deliver, draw_arrivals

PCA = {"name": "pca-ad", "components": 2}
LOSSY = {"channel.slots": 12, "channel.slot_ms": 5, "channel.speed_kmh": 100, "feedback.lost_share": 0.3}


@pytest.mark.parametrize("round_trip", [1, 2, 4])
def test_each_loss_costs_one_round_trip(round_trip):
    rng, nacks, fates = np.random.default_rng(0), (), []
    for arrived in rng.random((300, 200)) >= 0.2:
        fate, nacks = deliver(arrived, nacks, round_trip)
        assert not (fate.used & ~arrived).any()
        fates.append(fate)
    used, nacked = np.array(fates).swapaxes(0, 1)
    # A renewal process: a report in step is used with chance 1 − p, and otherwise takes `round_trip` with it.
    assert used.mean() == pytest.approx(0.8 / (0.8 + 0.2 * round_trip), abs=0.01)
    for report, user in zip(*np.nonzero(nacked), strict=True):
        assert not used[report - round_trip : report, user].any()


def test_losses_have_their_share_and_do_not_depend_on_the_block():
    arrived = draw_arrivals(1, np.arange(2000), 5, 0.1)
    assert arrived.mean() == pytest.approx(0.9, abs=0.02)
    np.testing.assert_equal(draw_arrivals(1, np.arange(7, 20), 5, 0.1), arrived[7:20])


@pytest.mark.parametrize("round_trip_ms", [0, 8, 16])
def test_a_codec_of_differences_recovers_and_holds_its_last_report_meanwhile(
    small, differences, loop_run, round_trip_ms
):
    study = loop_run(small(LOSSY | {"feedback.round_trip_ms": round_trip_ms}, chain=[{"codec": differences}]))
    reports, wanted = study.reports(range(12)), 0
    for snapshot, knowledge in enumerate(reports):
        wanted = np.where(knowledge.used[:, None, None, None], study.sounding(snapshot).pilots, wanted)
        np.testing.assert_allclose(knowledge.decoded, wanted, atol=1e-4)
    used = np.array([knowledge.used for knowledge in reports])
    assert used[0].all() and (used[1:] & ~used[:-1]).any(axis=0).mean() > 0.8


def test_a_codec_without_memory_loses_only_the_lost_reports_and_pays_for_them(small, loop_run):
    study = loop_run(small(LOSSY, chain=[{"codec": PCA, "upsampler": "ul-wiener"}]))
    for snapshot, knowledge in list(enumerate(study.reports(range(12))))[1:]:
        np.testing.assert_equal(
            knowledge.used, draw_arrivals(study.system.seed, study.channels.user_ids, snapshot, 0.3)
        )
        assert (knowledge.bits > study.loop.codec.num_bits).all()


def test_both_ends_of_pca_keep_the_same_basis(small, loop_run):
    study = loop_run(small(LOSSY, chain=[{"codec": PCA | {"basis_period": 3}}]))
    codec, full_bits = study.loop.codec, 0
    for snapshot, knowledge in enumerate(study.reports(range(12))):
        pilots, used = study.sounding(snapshot).pilots, knowledge.used
        if snapshot % 3:
            wanted = codec.decode_update(codec.encode_update(pilots, full_bits), full_bits)
        else:
            wanted = codec.decode(codec.encode(pilots))
            full_bits = np.where(used[:, None], codec.encode(pilots), full_bits)
        np.testing.assert_allclose(knowledge.decoded[used], wanted[used], atol=1e-4)


def test_a_state_that_cannot_be_kept_for_each_user_is_refused(small, differences):
    class Counting(differences):
        def decode_step(self, bits, state=None, uplink=None):
            report, after = super().decode_step(bits, state)
            return report, after | {"count": state["count"] + 1 if state else 1}

    with pytest.raises(CsiloopError, match=r"arrays \[batch"):
        run(small(LOSSY, chain=[{"codec": Counting}]))
