from pathlib import Path

import pytest

from csiloop.components import CsiloopError, Panel, make_codec
from csiloop.components.core.checkpoint import read_checkpoint
from csiloop.sim.signals.settings import System
from csiloop.sim.training.for_scenario import recipe_for_scenario
from csiloop.sim.training.recipe import Recipe, load_recipe
from csiloop.sim.training.trainer import learning_rate


def test_systems_inherit_key_by_key_and_overrides_reach_them_all():
    defaults = {"channel": {"class_mix": [1, 1, 1], "users": 9}, "codec": {"name": "pca-ad", "components": 2}}
    systems = [{"gnb": {"rows": 4}, "batch": 3}, {"channel": {"model": "cdl-a"}, "codec": {"name": "perfect"}}]
    first, second = load_recipe({"method": "SRCNN", "system": systems} | defaults, {"batch": 5}).systems
    assert (first.gnb.rows, first.channel.class_mix, first.codec.options["components"]) == (4, (1, 1, 1), 2)
    assert (second.gnb.rows, second.channel.class_mix, second.codec.options) == (2, None, {})
    assert (first.batch, second.batch, second.drawn_users) == (5, 5, 9)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"stpes": 3}, "did you mean 'steps'"),
        ({"method": "srcn"}, "did you mean 'srcnn'"),
        ({"method": "linear"}, "no weights to train"),
        ({"csi_rs_snr_db": [20, 0]}, r"csi_rs_snr_db: a range is \[lowest, highest\]"),
        ({"system": [{}, {"gnb": {"row": 2}}]}, r"system\[2\].gnb.row"),
        ({"system": [{"steps": 2}]}, r"system\[1\].steps"),
        ({"system": 3}, "system should be a list"),
        ({"keep_prepared": True}, "needs kept_examples"),
        ({"learning_rate": 0}, "learning_rate should be greater than 0"),
    ],
)
def test_a_bad_key_is_named(changes, cause):
    with pytest.raises(CsiloopError, match=cause):
        load_recipe({"method": "srcnn"} | changes)


def test_the_rate_warms_up_and_then_follows_a_cosine_to_its_floor():
    recipe = load_recipe({"method": "srcnn", "steps": 110, "warmup_steps": 9, "learning_rate": 1})
    assert [learning_rate(recipe, step) for step in (0, 9, 59, 109)] == pytest.approx([0.1, 1, 0.51, 0.02])
    assert learning_rate(recipe, 20, budget_used=0.5) == pytest.approx(0.51)


def test_a_scenario_lends_the_system_and_options_of_the_chain_that_the_keys_point_to():
    chains = [
        {
            "name": "A",
            "codec": {"name": "evcsinet", "blocks": 2, "checkpoint": "to-be-trained.npz"},
            "feedback": {"subband_rb": 8},
        },
        {"name": "B", "codec": {"name": "evcsinet", "latents": 20}},
    ]
    panels = {"small": {"gnb.columns": 2}, "large": {"gnb.columns": 4}}
    scenario = {
        "channel": {"users": 10, "slots": 30},
        "ue": {"antennas": 2},
        "sweep": {"panel": panels},
        "chain": chains,
    }
    recipe, _, (key,) = recipe_for_scenario("evcsinet", scenario, {})
    assert (key, recipe.options["blocks"], recipe.feedback.subband_rb) == ("chain.A.codec.checkpoint", 2, 8)

    keys = {"gnb.columns": 4, "options.latents": 20, "link.rank": 2, "steps": 7}
    recipe, _, (key,) = recipe_for_scenario("evcsinet", scenario, keys)
    assert (key, recipe.options["latents"], recipe.feedback.subband_rb) == ("chain.B.codec.checkpoint", 20, None)
    assert (recipe.gnb.columns, recipe.rank, recipe.steps, recipe.channel.slots) == (4, 2, 7, 1)
    assert recipe.drawn_users >= 4000


def test_the_shipped_size_is_taken_unless_the_system_is_too_small_for_it():
    shipped = load_recipe("evcsinet").options
    assert recipe_for_scenario("evcsinet", {"chain": [{"codec": "evcsinet"}]}, {}).recipe.options == shipped
    small = {"gnb": {"rows": 1, "columns": 2}, "chain": [{"codec": "evcsinet"}]}
    assert shipped["latents"] > 2 * 4 * 13
    with pytest.raises(CsiloopError, match="train one with: csiloop train evcsinet"):
        make_codec("evcsinet", Panel(1, 2, 2), 13)
    assert recipe_for_scenario("evcsinet", small, {}).recipe.options == {}


def test_a_scenario_gets_the_steps_that_the_shipped_training_took_and_not_its_time_budget():
    recipe = recipe_for_scenario("evcsinet", {"chain": [{"codec": "evcsinet"}]}, {}).recipe
    assert (recipe.steps, recipe.cpu_minutes) == (read_checkpoint("evcsinet").training["steps"], None)


def test_a_scenario_gets_the_steps_of_both_shipped_trainings():
    recipe = recipe_for_scenario("srcnn", {"chain": [{"upsampler": "srcnn"}]}, {}).recipe
    assert recipe.steps == sum(read_checkpoint(name).training["steps"] for name in ("srcnn-start", "srcnn"))


def test_a_shipped_recipe_starts_untrained_once_its_options_are_changed():
    assert load_recipe("sristanet", {"steps": 5}).start_from == "sristanet-start"
    assert load_recipe("sristanet", {"options.width": 32}).start_from is None
    assert load_recipe("sristanet", {"options.width": 32, "start_from": "mine.npz"}).start_from == "mine.npz"


def test_the_manual_lists_every_key():
    page = (Path(__file__).parents[3] / "docs/how-to/training.md").read_text(encoding="utf-8")
    own_keys = Recipe.model_fields.keys() - {*System.model_fields, "system"}
    assert [key for key in own_keys if f"`{key}`" not in page] == []
