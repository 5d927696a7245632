"""Options that take a length of time."""

import click
from pydantic_core import PydanticCustomError

from tandem.api.units import seconds


def positive(context: click.Context, option: click.Parameter, value: str | None) -> float | None:
    try:
        if value is not None and not seconds(value):
            raise click.BadParameter("must be more than 0")
    except PydanticCustomError as error:
        raise click.BadParameter(error.message()) from None
    return None if value is None else seconds(value)
