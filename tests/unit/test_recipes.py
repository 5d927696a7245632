"""The restated recipes are short and accepted, and their benchmark notices what it should."""

import json

import pytest
from click.testing import CliRunner

from benchmarks.recipes import configs, differences, recipes
from benchmarks.recipes.__main__ import faults_of
from benchmarks.recipes.recipes import Explanation, Translation
from tandem.cli import render

RECIPES = recipes.load()


def test_every_example_has_its_published_recipe():
    assert [recipe.manifest for recipe in RECIPES] == sorted(recipes.EXAMPLES.iterdir())
    assert len(RECIPES) == 25


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_a_recipe_names_its_source_and_renders_from_at_most_40_lines(recipe):
    lines = recipe.manifest.read_text().splitlines()
    assert lines[0].startswith("# After https://")
    assert len(lines) <= 40
    assert recipe.raw or "podTemplate" not in "".join(lines)
    config = json.dumps(configs.config_of(recipe.models["MODEL"]))
    result = CliRunner().invoke(render.command, ["-f", str(recipe.manifest), "--model-config", config])
    assert result.exit_code == 0, result.output


def test_differences_are_named_by_their_deepest_key():
    theirs, ours = {"a": {"b": 1, "c": 2}, "d": None, "e": "x"}, {"a": {"b": 1, "c": 3}, "f": {"g": True}}
    assert list(differences.between(theirs, ours)) == ["a.c: 2 -> 3", "e: x -> null", 'f: null -> {"g": true}']


def test_an_explanation_covers_only_its_own_role_and_values_and_must_cover_something():
    explanations = [Explanation(why="", lines=["size: 1 -> 64", "prefill step: * -> 8"])]
    stale = [Translation(was="--never-passed", why="")]
    recipe = RECIPES[0].model_copy(update={"explanations": explanations, "translations": stale})
    assert list(faults_of(recipe, ["prefill size: 1 -> 64", "decode size: 1 -> 640", "decode step: 4 -> 8"], [])) == [
        "unexplained: decode size: 1 -> 640",
        "unexplained: decode step: 4 -> 8",
        "explains nothing: prefill step: * -> 8",
        "translates nothing: --never-passed",
    ]
