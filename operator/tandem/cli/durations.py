"""Options that take a length of time."""

import click
from pydantic_core import PydanticCustomError

from tandem.api.units import seconds


def any_length(context: click.Context, option: click.Parameter, value: str | None) -> float | None:
    try:
        return None if value is None else seconds(value)
    except PydanticCustomError as error:
        raise click.BadParameter(error.message()) from None


def positive(context: click.Context, option: click.Parameter, value: str | None) -> float | None:
    if (length := any_length(context, option, value)) == 0:
        raise click.BadParameter("must be more than 0")
    return length
