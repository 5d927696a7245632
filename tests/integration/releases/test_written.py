"""The first promise: what was written against a release keeps working. Each list is read from the release itself."""

import itertools
import json
import re
import tomllib
from math import inf

import click
import pytest
import yaml

from tandem.cli.main import cli
from tandem.sandbox import tools
from tests.integration.releases.installed import RELEASES, ROOT, TODAY, documents, install, run
from tests.integration.releases.schemas import inlined, tightenings

CHART = "charts/tandem"


def field_paths(value, path=""):
    fields = value.items() if isinstance(value, dict) else ()
    return {path}.union(*(field_paths(inner, f"{path}.{name}") for name, inner in fields))


def test_its_examples_plan_and_render_to_the_same_revision(release, examples):
    def revisions(rendered):
        return [each["metadata"]["name"] for each in documents(rendered) if each["kind"] == "ControllerRevision"]

    lines = [[*words, "-f", str(file)] for file in examples for words in (["render"], ["plan", "-o", "json"])]
    for line, then, now in zip(lines, release.ask("outputs", *lines), TODAY.ask("outputs", *lines), strict=True):
        if line[0] == "render":
            assert revisions(now) == revisions(then) != [], line
        else:
            assert field_paths(json.loads(then)) - field_paths(json.loads(now)) == set(), line


def test_its_crds_have_lost_nothing_and_are_no_tighter(release):
    today = {each["metadata"]["name"]: each["spec"] for each in TODAY.documents("crds/*.yaml")}
    for definition in release.documents("crds/*.yaml"):
        then, now = definition["spec"], today[definition["metadata"]["name"]]
        assert (now["scope"], now["names"]["kind"]) == (then["scope"], then["names"]["kind"])
        for words in ("shortNames", "categories"):
            assert set(then["names"].get(words, ())) <= set(now["names"].get(words, ()))
        served = {version["name"]: version for version in now["versions"] if version["served"]}
        for old in then["versions"]:
            new = served[old["name"]]
            assert old.get("subresources", {}).items() <= new.get("subresources", {}).items()
            assert list(tightenings(old["schema"]["openAPIV3Schema"], new["schema"]["openAPIV3Schema"])) == []


def narrowed(old, new):
    """How a parameter, as click describes it, takes less than it did."""
    for key in ("is_flag", "nargs"):
        if old.get(key) != new.get(key):
            yield f"{key} has changed"
    for key in ("multiple", "envvar"):
        if old[key] and old[key] != new[key] and not (isinstance(new[key], list) and old[key] in new[key]):
            yield f"{key} is no longer {old[key]}"
    then, now = old["type"], new["type"]
    if "choices" in now and (lost := set(then.get("choices", ["other values"])) - set(now["choices"])):
        yield f"refuses {sorted(lost)}"
    for key, sign in (("min", -1), ("max", 1)):
        before, after = (inf if kind.get(key) is None else sign * kind[key] for kind in (then, now))
        if after < before:
            yield f"{key} is {now[key]}"


def test_its_commands_and_options_are_accepted(release):
    today, broken = TODAY.ask("commands"), []
    for name, then in release.ask("commands").items():
        now = today[name]
        for word, old in then.items():
            broken += [f"{name} {word}: {said}" for said in (narrowed(old, now[word]) if word in now else ["is gone"])]
        given = {now[word]["name"] for word, old in then.items() if old["required"] and word in now}
        broken += [
            f"{name} {word}: is required" for word, new in now.items() if new["required"] and new["name"] not in given
        ]
    assert broken == []


def test_the_defaults_of_its_options_can_still_be_written_out(release):
    context, tried = click.Context(cli), 0
    for name, options in release.ask("commands").items():
        command = cli.get_command(context, name) if name in cli.list_commands(context) else None
        for parameter in command.params if command else ():
            for old in (options[word] for word in parameter.opts if word in options):
                if old["default"] is not None and not old["is_flag"] and not old["multiple"]:
                    parameter.process_value(click.Context(command), str(old["default"]))
                    tried += 1
    assert tried


def test_its_programs_are_installed_and_its_variables_read(release):
    def scripts(version):
        return tomllib.loads((version.source / "pyproject.toml").read_text())["project"]["scripts"].keys()

    def variables(version):
        # A pod's scripts read what Tandem itself has set.
        files = [file for file in version.source.glob("operator/**/*.py") if file.parent.name != "scripts"]
        read = r'(?:environ\.get\(|environ\[|getenv\(|envvar=)"(\w+)"|"(\w+)" (?:not )?in os\.environ'
        return {"".join(names) for file in files for names in re.findall(read, file.read_text())}

    assert scripts(release) <= scripts(TODAY)
    assert "TANDEM_DEBUG" in variables(release)
    assert variables(release) - variables(TODAY) == set()


def documented_names(release):
    text = "".join(file.read_text() for file in (release.source / "README.md", *release.source.glob("docs/**/*.md")))
    imported = re.findall(r"^from (tandem[\w.]*) import (.+)", text, re.MULTILINE)
    linked = re.findall(r"\[`(\w+)`\]\([./]*operator/(tandem/[\w/]+)\.py\)", text)
    return sorted(
        {f"{module}.{name}" for module, names in imported for name in names.split(", ")}
        | {f"{path.replace('/', '.')}.{name}" for name, path in linked}
        | set(re.findall(r"`(tandem(?:\.[a-z_]+)+\.[A-Z]\w+)`", text))
    )


def test_its_documented_imports_can_be_called_as_before(release):
    def named(parameters, quality):
        return [each["name"] for each in parameters if each[quality]]

    names = documented_names(release)
    assert {"chat", "EXAMPLE", "Sandbox", "Namespace", "Revision", "Status"} <= {name.split(".")[-1] for name in names}
    before, today = release.ask("signatures", *names), TODAY.ask("signatures", *names)
    assert before.keys() - today.keys() == set()
    for name, then in before.items():
        now, positional = today[name], named(then, "positional")
        assert set(named(then, "name")) <= set(named(now, "name")), name
        assert named(now, "positional")[: len(positional)] == positional, name
        assert set(named(now, "required")) <= set(named(then, "required")), name


def values_schema(version):
    return inlined(json.loads((version.source / CHART / "values.schema.json").read_text()))


def template(version, values):
    return run(tools.helm(), "template", "tandem", version.source / CHART, "--values=-", stdin=json.dumps(values))


def operator_of(rendered):
    [deployment] = [each for each in documents(rendered) if each["kind"] == "Deployment"]
    return deployment


def filled(schema, turn, serials):
    """A value for everything in the schema. Each text has a mark of its own, and `turn` picks among choices."""
    if choices := schema.get("enum") or (schema["type"] == "boolean" and [True, False]):
        return choices[turn % len(choices)]
    mark = f"c0ffee{next(serials):03}"
    match schema["type"]:
        case "object":
            fields = schema.get("properties") or {key: {"type": "string"} for key in schema.get("required", [mark])}
            return {name: filled(inner, turn, serials) for name, inner in fields.items()}
        case "array":
            return [filled(schema["items"], turn, serials)]
        case "integer":
            return schema.get("minimum", 0) + 1
    texts = (mark, f"https://{mark}.test", f"sha256:{mark:0<64}", f"-----BEGIN CERTIFICATE-----\n{mark}")
    return next(text for text in texts if re.search(schema.get("pattern", ""), text))


def test_the_charts_schema_is_no_tighter(release):
    assert list(tightenings(values_schema(release), values_schema(TODAY))) == []


@pytest.mark.parametrize("turn", range(4))
def test_every_chart_value_still_reaches_what_helm_renders(release, turn):
    values = filled(values_schema(release), turn, itertools.count())
    if turn % 2:
        del values["image"]["digest"]  # It hides the tag.
    then, now = (set(re.findall(r"c0ffee\d{3}", template(version, values))) for version in (release, TODAY))
    assert len(then) > 20
    assert then - now == set(), values


def test_its_values_files_upgrade_the_same_deployment(release):
    found = release.documents("examples/gitops/flux/*.yaml") + release.documents("examples/gitops/argocd/*.yaml")
    specs = [each.get("spec", {}) for each in found]
    written = [spec.get("values") or spec.get("source", {}).get("helm", {}).get("valuesObject") for spec in specs]
    assert any(written)
    for values in (yaml.safe_load((release.source / CHART / "values.yaml").read_text()), *filter(None, written)):
        then, now = (operator_of(template(version, values)) for version in (release, TODAY))
        # Kubernetes refuses to change a selector.
        assert (now["metadata"]["name"], now["spec"]["selector"]) == (
            then["metadata"]["name"],
            then["spec"]["selector"],
        )
        name, *flags = then["spec"]["template"]["spec"]["containers"][0]["args"]
        cli.get_command(click.Context(cli), name).make_context(name, flags)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ({"properties": {"a": {}}}, {"properties": {"b": {}}}, ".a: is gone"),
        ({"items": {"enum": ["A", "B"]}}, {"items": {"enum": ["A", "C"]}}, "refuses ['B']"),
        ({}, {"maxItems": 8}, "maxItems was None"),
        ({"minimum": 0}, {"minimum": 1}, "minimum was 0"),
        ({}, {"required": ["a"]}, "requires"),
        ({}, {"additionalProperties": False}, "takes no"),
        ({"type": "number"}, {"type": "integer"}, "type was"),
        ({"pattern": "^[a-z.]+$"}, {"pattern": "^[a-z]+$"}, "the pattern refuses"),
        ({}, {"x-kubernetes-validations": [{"rule": "self.a > 1"}]}, "new rule"),
        ({"pattern": "^[a-z]+$", "maximum": 1}, {"pattern": "^(s3://)?[a-z]+$", "maximum": 2}, None),
        ({}, {"properties": {"b": {}}, "x-kubernetes-validations": [{"rule": "!has(self.b) || self.a > 1"}]}, None),
    ],
)
def test_a_tighter_schema_is_told_from_a_wider_one(old, new, said):
    found = list(tightenings(old, new))
    assert [said in each for each in found] == [True] if said else found == []


def test_a_shallow_clone_fails_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("TANDEM_CACHE", str(tmp_path / "cache"))
    run("git", "clone", "--depth=1", "--no-checkout", ROOT.as_uri(), tmp_path / "clone")
    with pytest.raises(AssertionError, match="git fetch --unshallow"):
        install(next(iter(RELEASES.values())), tmp_path / "clone")
