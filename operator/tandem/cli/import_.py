"""`tandem import`: another tool's manifest or command line as an InferenceDeployment, and what was left behind."""

import json
import re
from functools import partial
from typing import Any

import click
from pydantic import ValidationError

from tandem.api.base import Json
from tandem.api.problems import Problem, Refusal
from tandem.api.resource import MAX_NAME, InferenceDeployment, Metadata
from tandem.api.spec import Spec
from tandem.cli import plan
from tandem.cli.documents import Document, Unreadable, parse
from tandem.cli.errors import InputError
from tandem.cli.explain import dotted, explain
from tandem.cli.output import as_yaml
from tandem.cli.reader import objects_in, read_text, source_name
from tandem.cli.terminal import plain
from tandem.migrate import convert, pasted, placeholders
from tandem.migrate.convert import Result
from tandem.migrate.ledger import Entry, Ledger, Unimportable
from tandem.migrate.source import Source

_WIDEST_VALUE = 160


def _pairs(_: click.Context, __: click.Parameter, written: tuple[str, ...]) -> dict[str, str]:
    if not all(re.match(r"[^=]+=", each) for each in written):
        raise click.BadParameter("write it as NAME=VALUE")
    return {name: value for name, _, value in (each.partition("=") for each in written)}


def _name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not (re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name) and len(name) <= MAX_NAME):
        raise click.BadParameter(f"use at most {MAX_NAME} small letters, digits and hyphens")
    return name


@click.command("import")
@click.option("-f", "--filename", required=True, metavar="FILE", help="A manifest or a command line, or - for stdin.")
@click.option("--name", callback=_name, help="The deployment's name. Default: the source's, or the model's.")
@click.option("--set", "given", multiple=True, metavar="NAME=VALUE", callback=_pairs, help="Fills in a placeholder.")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", show_default=True)
def command(filename: str, name: str | None, given: dict[str, str], output: str) -> None:
    """Turn a DynamoGraphDeployment, an LLMInferenceService, or a workload or command line that runs vLLM or SGLang
    into an InferenceDeployment. What is not carried over is listed on stderr. Nothing in FILE is run."""
    ledger = Ledger()
    source = Source(partial(_load, ledger), given, ledger)
    for key, value in given.items():
        source.credentials.collect(value, key)
    try:
        result = _convert(source, read_text(filename), name)
    except (Unimportable, Unreadable) as error:
        line = f":{error.line}" if isinstance(error, Unreadable) and error.line else ""
        message = source.credentials.hide(placeholders.bare(str(error)))
        raise InputError(plain(f"{source_name(filename)}{line}: {message}").plain) from None
    if output == "json":
        click.echo(json.dumps(_as_json(result), indent=2))
    else:
        click.echo(as_yaml(result.manifests), nl=False)
        for text in _report(result):
            click.echo(plain(text).plain, err=True)
    if result.problems:
        lines = ["plan refuses the manifest as it is, so edit it", *result.problems]
        raise InputError(plain("\n  ".join(lines)).plain)


def _convert(source: Source, text: str, name: str | None) -> Result:
    found, ledger = pasted.read(text), source.ledger
    for number, line in found.around:
        source.credentials.collect(line)
        ledger.drop("it is outside the manifest or command", ledger.open(f"line {number}", line))
    if not found.is_manifest:
        return convert.from_script(source, found.text, _problems, name)
    documents = _documents(ledger, found.text, "")
    bodies = [body for document in documents for _, body in objects_in(document.value, ())]
    return convert.from_resources(source, bodies, _problems, name)


def _documents(ledger: Ledger, text: str, where: str) -> list[Document]:
    """Of a key that is given twice the last counts, as for the tools that people bring these files from."""
    documents = [each for each in parse(text) if each.value is not None]
    for document in documents:
        for path, flaw in document.flaws:
            if "twice" not in flaw or path == ("kind",):
                raise Unreadable(f"{dotted(path)}: {flaw}", document.line(path))
            ledger.drop(
                "only the last value of a key counts", ledger.open(where + dotted(path), flaw.partition(";")[0])
            )
    return documents


def _load(ledger: Ledger, text: str, where: str) -> Any:
    try:
        documents = _documents(ledger, text, f"{where}: ")
    except Unreadable as error:
        raise ValueError(str(error)) from None
    if len(documents) > 1:
        raise ValueError("it holds several documents")
    return documents[0].value if documents else None


def _problems(spec: Json) -> list[Problem]:
    try:
        plan.report(InferenceDeployment(metadata=Metadata(name="imported"), spec=Spec.model_validate(spec)), None)
    except ValidationError as error:
        return [Problem(dotted(("spec", *path)), message) for path, message in explain(error, Spec)]
    except Refusal as refusal:
        return list(refusal.problems)
    return []


def _as_json(result: Result) -> Json:
    return {
        "manifests": result.manifests,
        "dropped": [{"source": each.source, "value": each.value, "reason": each.note} for each in result.dropped],
        "carried": [{"source": each.source, "value": each.value, "to": each.note} for each in result.carried],
        "warnings": result.warnings,
        "problems": result.problems,
    }


def _report(result: Result) -> list[str]:
    by_reason: dict[str, list[Entry]] = {}
    for entry in result.dropped:
        by_reason.setdefault(entry.note, []).append(entry)
    lines = []
    for reason, entries in by_reason.items():
        lines += [f"dropped: {reason}", *(f"  {_shown(entry)}" for entry in entries)]
    return lines + [f"warning: {warning}" for warning in result.warnings]


def _shown(entry: Entry) -> str:
    if (entry.value is True and re.search(r" -[\w-]+$", entry.source)) or (
        isinstance(entry.value, dict) and "kind" in entry.value
    ):
        return entry.source
    text = " ".join(entry.value.split()) if isinstance(entry.value, str) else json.dumps(entry.value)
    return f"{entry.source}: {text[:_WIDEST_VALUE]}{' ...' * (len(text) > _WIDEST_VALUE)}"
