"""Imports published manifests and command lines: see docs/design/import-benchmark.md."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click
from click.testing import CliRunner, Result

from benchmarks.migrate import corpus, edits
from benchmarks.migrate.engines import Engines
from tandem.api.base import Json
from tandem.cli.main import cli

_UNFIT = re.compile("plan refuses|has no such flag|takes only")


def tandem(*args: str, text: str) -> Result:
    return CliRunner().invoke(cli, [*args, "-f", "-", "-o", "json"], input=text, catch_exceptions=False)


def imported(text: str) -> Json:
    result = tandem("import", text=text)
    return json.loads(result.stdout) if result.stdout else {"error": result.stderr}


def refusal(found: Json) -> str | None:
    if "error" in found:
        return str(found["error"])
    planned = (tandem("plan", text=json.dumps(manifest)) for manifest in found["manifests"])
    return next((result.stderr for result in planned if result.exit_code), None)


def plan_warnings(found: Json) -> Iterator[str]:
    for manifest in found["manifests"]:
        yield from json.loads(tandem("plan", text=json.dumps(manifest)).stdout)["warnings"]


def shown(found: Json) -> list[object]:
    """What the user gets. The importer's own account of what it carried is left out, since that is on trial."""
    return [found.get(part) for part in ("dropped", "warnings", "problems", "error", "manifests")]


def silent(found: Json, settings: list[edits.Edit]) -> Iterator[str]:
    for each in settings:
        if each.changed and shown(imported(each.changed)) != shown(found):
            continue
        without = imported(each.removed)
        # A secret is listed without its value, so only its removal shows.
        if (without.get("dropped") == found["dropped"]) if each.changed else shown(without) == shown(found):
            yield each.setting


def measure(published: corpus.Published, engines: Engines | None, edit: bool) -> Iterator[tuple[str, str]]:
    found = imported(published.text)
    if refused := refusal(found):
        yield "refused", refused
    else:
        yield "accepted", ""
        if unfit := [each["source"] for each in found["dropped"] if _UNFIT.search(each["reason"])]:
            yield "without a setting that cannot run", ", ".join(unfit)
        if not any("config.json" in warning for warning in plan_warnings(found)):
            yield "checked against the model", ""
        for manifest in found["manifests"]:
            if engines and (refused := engines.refusal(manifest)):
                yield "refused by the engine", refused
    if edit and "error" not in found:
        settings = list((edits.of_script if published.kind in corpus.LAUNCH else edits.of_manifest)(published.text))
        yield from (("settings", "") for _ in settings)
        yield from (("silent", setting) for setting in silent(found, settings))


@click.command()
@click.argument("clones", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--draw", type=click.IntRange(1), default=1, show_default=True)
@click.option("--edit/--no-edit", default=True, help="Edit each setting, to find those that are lost silently.")
@click.option("--parse/--no-parse", default=True, help="Ask the engines' own parsers too.")
def main(clones: tuple[Path, ...], draw: int, edit: bool, parse: bool) -> None:
    """CLONES are git clones of the repositories in sources.yaml."""
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in corpus.PER_DRAW}
    with tempfile.TemporaryDirectory() as folder, closing(Engines(Path(folder))) as engines:
        for published in corpus.draw(clones, draw):
            counts[published.kind]["inputs"] += 1
            for outcome, detail in measure(published, engines if parse else None, edit):
                counts[published.kind][outcome] += 1
                if detail:
                    click.echo(f"{published.name}: {outcome}: {' '.join(detail.split())[:400]}")
    for kind, counted in (counts | {"all": sum(counts.values(), Counter())}).items():
        click.echo(f"{kind}: " + ", ".join(f"{count} {outcome}" for outcome, count in counted.items()))


if __name__ == "__main__":
    main()
