import pytest

from csiloop.sim import load_scenario
from csiloop.sim.runner.plan import Plan


def plan_of(resource_blocks, codec, subband_rb=None):
    band = {"carrier": {"resource_blocks": resource_blocks}, "feedback": {"subband_rb": subband_rb}}
    plan = Plan(load_scenario(band | {"chain": [{"codec": codec}]}))
    return plan.loop(plan.jobs[0].setup).codec, plan.notes


@pytest.mark.parametrize("codec", ["type1", "type2", "etype2"])
@pytest.mark.parametrize(
    ("resource_blocks", "subbands"), [(24, 6), (72, 18), (73, 10), (144, 18), (145, 10), (275, 18)]
)
def test_the_default_subband_is_the_narrowest_of_the_standards_table(codec, resource_blocks, subbands):
    layer, notes = plan_of(resource_blocks, codec)
    assert (layer.frequencies, getattr(layer, "precoders_per_subband", 1), notes) == (subbands, 1, [])


@pytest.mark.parametrize(
    ("resource_blocks", "subband_rb", "precoders"),
    [(52, 4, 1), (52, 8, 1), (30, 2, 2), (76, 4, 2), (106, 8, 1), (150, 8, 2), (273, 16, 1)],
)
def test_r_follows_from_the_band_and_not_from_the_number_of_precoders(resource_blocks, subband_rb, precoders):
    layer, notes = plan_of(resource_blocks, "etype2", subband_rb)
    assert (layer.precoders_per_subband, notes) == (precoders, [])


@pytest.mark.parametrize(
    ("resource_blocks", "codec", "subband_rb", "notice"),
    [
        (106, "type2", 4, "on 106 RB, NR has 8 or 16"),
        (52, {"name": "etype2", "precoders_per_subband": 2}, 8, "subbands of 16 RB"),
        (12, "etype2", None, "only wideband Type I"),
    ],
)
def test_a_codebook_on_subbands_that_nr_lacks_is_noted(resource_blocks, codec, subband_rb, notice):
    (note,) = plan_of(resource_blocks, codec, subband_rb)[1]
    assert notice in note
