"""The `--model-config` option: a model's config.json or params.json, as a path or inline."""

import json
from pathlib import Path

import click

from tandem.api.base import Json
from tandem.api.problems import Refusal
from tandem.cli.errors import InputError
from tandem.cli.reader import read_text
from tandem.sizing.config import FILES
from tandem.sizing.facts import from_config

_LIMIT = 16 * 2**20

option = click.option(
    "--model-config",
    metavar="JSON",
    help="The model's config.json or params.json: a file, its folder, or the JSON itself. Default: the built-in table.",
)


def load(value: str | None) -> Json | None:
    if value is None:
        return None
    if value.lstrip().startswith("{"):
        source, text = "--model-config", value
    else:
        source = _file(value)
        text = read_text(source, _LIMIT)
    if not text.strip():
        raise InputError(f"{source}: it is empty; give the model's config.json")
    try:
        config: Json = json.loads(text)
        from_config(config)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{source}: not valid JSON at {where}: {error.msg}; give the model's config.json") from None
    except (RecursionError, ValueError):
        raise InputError(f"{source}: too deeply nested or too long a number; give the model's config.json") from None
    except Refusal as refusal:
        raise InputError(f"{source}: {refusal.problems[0].message}") from None
    return config


def _file(path: str) -> str:
    try:
        inside = [Path(path, name) for name in FILES]
        return str(next(filter(Path.exists, inside), inside[0])) if Path(path).is_dir() else path
    except OSError:
        return path
