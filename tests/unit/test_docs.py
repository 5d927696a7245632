"""The manual's links lead somewhere, its manifests are valid, and its reference pages miss nothing."""

import re
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner

from tandem.api import keys
from tandem.cli import plan, render
from tandem.cli.main import COMMANDS, cli
from tandem.controller.drift import DIGEST_ANNOTATION
from tests import manual
from tests.manual import DOCS, ROOT

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
BASE = {
    "apiVersion": keys.API_VERSION,
    "kind": keys.KIND,
    "metadata": {"name": "qwen"},
    "spec": {"model": {"name": "Qwen/Qwen3-32B"}, "gpu": {"type": "h200"}, "prefill": {}, "decode": {}},
}


def short(page):
    return str(page.relative_to(ROOT))


def links(page):
    """The file and the anchor of each relative link."""
    inline = [child for token in manual.tokens(page) for child in token.children or ()]
    for target in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    found = manual.tokens(page)
    titles = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def merged(base, patch):
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: merged(base.get(key), value) for key, value in patch.items()}
    return patch


def manifests():
    for page in PAGES:
        for number, block in enumerate(manual.blocks(page, "yaml"), 1):
            if block.startswith("spec:"):
                yield pytest.param(yaml.safe_dump(merged(BASE, yaml.safe_load(block))), id=f"{short(page)}-{number}")
            elif re.search(f"^kind: ({keys.KIND}|{keys.ENDPOINT_KIND})$", block, re.MULTILINE):
                yield pytest.param(block, id=f"{short(page)}-{number}")


def offline_steps(page):
    read = ((step, re.match(r"tandem (?:plan|render) -f (\S+)", step.command)) for step in manual.steps(page))
    return [step for step, found in read if found and found[1] in manual.files(page)]


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_every_relative_link_and_anchor_resolves(page):
    assert [
        (to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))
    ] == []


def test_the_index_lists_every_page():
    assert set(DOCS.rglob("*.md")) - {to for to, _ in links(DOCS / "README.md")} == {DOCS / "README.md"}


def test_pages_that_the_code_names_exist():
    folders = ("operator", "benchmarks", "charts", "examples", "hack")
    sources = [file for name in folders for file in (ROOT / name).rglob("*") if file.suffix in (".py", ".yaml", ".txt")]
    named = {path for file in sources for path in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_files_that_the_architecture_page_names_exist():
    named = re.findall(r"(?:\w+/)+\w+\.py\b", (DOCS / "design/architecture.md").read_text())
    assert named
    assert [path for path in named if not Path(ROOT, "operator/tandem", path).exists()] == []


@pytest.mark.parametrize("text", list(manifests()))
def test_every_manifest_plans_and_renders(text):
    for command in (plan.command, render.command):
        result = CliRunner().invoke(command, ["-f", "-"], text)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", list(filter(offline_steps, PAGES)), ids=short)
def test_plan_and_render_print_what_the_page_shows(page, tmp_path):
    for name, text in manual.files(page).items():
        (tmp_path / name).write_text(text)
    manual.run(offline_steps(page), tmp_path)


def test_expected_output_allows_only_for_spacing_ages_and_dots():
    assert manual.matches("demo  True  5s\n...\nend\n", "demo True 2m3s\nmore\nlines\nend")
    assert not manual.matches("demo True 5s\n", "demo False 5s\n")
    assert not manual.matches("demo True\n", "demo True\nError\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_every_option(name):
    page = (DOCS / f"reference/{'operator' if name == 'operator' else 'cli'}.md").read_text()
    command = cli.get_command(click.Context(cli), name)
    options = [param for param in command.params if isinstance(param, click.Option)]
    written = set(re.findall(r"--[a-z-]+", page))
    assert [option.opts for option in options if not written & {*option.opts, *option.secondary_opts}] == []


def test_the_reference_has_every_label_and_annotation():
    known = [value for name, value in vars(keys).items() if name.endswith(("_LABEL", "_ANNOTATION"))]
    page = (DOCS / "reference/labels.md").read_text()
    assert [key for key in (*known, DIGEST_ANNOTATION) if f"`{key}`" not in page] == []
