"""`tandem top`, as the sandbox's administrator."""

import json

from click.testing import CliRunner

from tandem.cli.main import cli


def run(ns, *args):
    env = {"KUBECONFIG": str(ns.sandbox.kubeconfig)}
    return CliRunner().invoke(cli, ["top", "chat", "-n", ns.name, *args], env=env, catch_exceptions=False)


def top(ns, *args):
    result = run(ns, "--window", "2s", "-o", "json", *args)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
