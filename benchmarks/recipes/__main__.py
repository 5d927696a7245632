"""Compares what the engines make of each recipe and of its restatement: see docs/design/recipe-benchmark.md."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click

from benchmarks.recipes import configs, differences, launches, recipes
from benchmarks.recipes.recipes import Explanation, Recipe
from benchmarks.recipes.resolver import Rejected, Resolver
from tandem.api.problems import Refusal


def compare(recipe: Recipe, resolver: Resolver) -> Iterator[str]:
    """Raises Refusal or Rejected."""
    for name in recipe.models.values():
        configs.write(name, resolver.hub)
    spec, revision = recipe.deployment.spec, launches.revision_of(recipe)
    if spec.pools.keys() != recipe.pools.keys():
        raise Rejected("the recipe has other pools")
    for role in recipe.pools:
        published, rendered = launches.published(recipe, role), launches.rendered(recipe, revision, role)
        theirs, ours = (resolver.resolve(spec.engine.name, spec.gpu.type or "", one) for one in (published, rendered))
        if not published.under_dynamo:  # Only some of Dynamo's settings have a match in the engine's own server.
            ours["worker"] = {key: ours["worker"].get(key) for key in theirs["worker"]}
        yield from (f"{role} {line}" for line in differences.between(theirs, ours))


def patterns(explanations: list[Explanation]) -> list[str]:
    return [line for one in explanations for line in one.lines]


def faults_of(recipe: Recipe, lines: list[str], common: list[Explanation]) -> Iterator[str]:
    own = patterns(recipe.explanations)
    yield from (f"unexplained: {line}" for line in differences.unexplained(lines, own + patterns(common)))
    yield from (f"explains nothing: {pattern}" for pattern in differences.unused(own, lines))
    written = " ".join(f"{one.args} {one.env} {one.options}" for one in (recipe, *recipe.pools.values()))
    yield from (f"translates nothing: {one.was}" for one in recipe.translations if one.was not in written)


def explain(lines: list[str], explanations: list[Explanation]) -> None:
    for one in explanations:
        rest = differences.unexplained(lines, one.lines)
        if len(rest) < len(lines):
            click.echo("\n    ".join([f"  {one.why}", *(line for line in lines if line not in rest)]))
        lines = rest


@click.command()
@click.argument("names", nargs=-1)
@click.option("--verbose", is_flag=True, help="Print every difference under its explanation.")
@click.option("--cache", type=click.Path(file_okay=False, path_type=Path), help="Keep the engines' answers here.")
def main(names: tuple[str, ...], verbose: bool, cache: Path | None) -> None:
    """Exits 1 if a difference has no explanation, or an explanation no difference."""
    known, common = recipes.load(), recipes.common()
    if unknown := set(names) - {recipe.name for recipe in known}:
        raise click.UsageError(f"no such recipe: {', '.join(sorted(unknown))}")
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    chosen = [recipe for recipe in known if recipe.name in names or not names]
    faults: list[str] = []
    seen: list[str] = []
    native = 0
    with tempfile.TemporaryDirectory() as hub, closing(Resolver(Path(hub), cache or Path(hub))) as resolver:
        for recipe in chosen:
            try:
                lines = list(compare(recipe, resolver))
            except (Refusal, Rejected) as error:
                faults.append(f"{recipe.name}: not compared: {error}")
                continue
            seen += lines
            native += not recipe.raw
            faults += (f"{recipe.name}: {fault}" for fault in faults_of(recipe, lines, common))
            kind, length = "raw" if recipe.raw else "native", len(recipe.manifest.read_text().splitlines())
            stand_in = ", on a stand-in config" * (recipe.models["MODEL"] in configs.STAND_INS)
            click.echo(f"{recipe.name}: {kind}, {length} lines, {len(lines)} differences{stand_in}")
            if verbose:
                explain(lines, recipe.explanations + common)
    if not names:
        faults += (f"common: explains nothing: {pattern}" for pattern in differences.unused(patterns(common), seen))
    click.echo("\n".join([*faults, f"{native} of {len(chosen)} native, {len(seen)} differences, {len(faults)} faults"]))
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
