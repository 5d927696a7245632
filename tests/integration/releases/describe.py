"""Describes the Tandem that is installed, as JSON. It runs in every release's interpreter as well as today's."""

import inspect
import json
import pkgutil
import sys

import click
from click.testing import CliRunner

from tandem.cli.main import cli


def commands():
    from tandem.activator.__main__ import main as activator

    found = {name: cli.get_command(click.Context(cli), name) for name in cli.list_commands(click.Context(cli))}
    found |= {"tandem": cli, "activator": activator}
    return {name: _parameters(command) for name, command in found.items()}


def _parameters(command):
    context = click.Context(command, **cli.context_settings)
    found, positions = {}, iter(range(len(command.params)))
    for parameter in command.get_params(context):
        info = parameter.to_info_dict()
        is_option = isinstance(parameter, click.Option)
        for word in (*parameter.opts, *parameter.secondary_opts) if is_option else [f"argument {next(positions)}"]:
            found[word] = info
    return found


def outputs(*command_lines):
    results = [CliRunner().invoke(cli, words, catch_exceptions=False) for words in command_lines]
    for words, result in zip(command_lines, results, strict=True):
        assert result.exit_code == 0, f"tandem {' '.join(words)}: {result.output}"
    return [result.stdout for result in results]


def signatures(*names):
    """Each name and its public members, with the parameters of those that can be called."""
    found = {}
    for name in names:
        value = pkgutil.resolve_name(name)
        found[name] = _signature(value)
        if inspect.isclass(value):
            ours = [base for base in value.__mro__ if base.__module__.startswith("tandem.")]
            members = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
            for member in members:
                if not member.startswith("_"):
                    found[f"{name}.{member}"] = _signature(getattr(value, member, None))
    return found


def _signature(value):
    return [
        {
            "name": each.name,
            "positional": each.kind <= each.POSITIONAL_OR_KEYWORD,
            "required": each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD),
        }
        for each in (inspect.signature(value).parameters.values() if callable(value) else ())
    ]


def operator_account():
    from tandem.sandbox import accounts

    return list(accounts.operator_account())


if __name__ == "__main__":
    json.dump(globals()[sys.argv[1]](*json.load(sys.stdin)), sys.stdout, default=lambda _: None)
