"""Runs `tandem import` for the tests of every tier."""

import json
from pathlib import Path

from click.testing import CliRunner

from tandem.cli.main import cli

SAMPLES = {path.name: path.read_text() for path in sorted((Path(__file__).parent / "data/migrate").iterdir())}


def tandem(text, *arguments):
    return CliRunner().invoke(cli, [*arguments, "-f", "-"], input=text, catch_exceptions=False)


def imported(text, *options):
    result = tandem(text, "import", "-o", "json", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def spec_of(text, *options):
    [manifest] = imported(text, *options)["manifests"]
    return manifest["spec"]
