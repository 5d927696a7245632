"""Constrained field types that several parts of the spec use."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from tandem.api.base import Json, without_nulls

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
QUALIFIED_NAME = rf"({SUBDOMAIN}/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"

PRUNED = BeforeValidator(without_nulls)

ObjectName = Annotated[str, Field(max_length=253, pattern=rf"^{SUBDOMAIN}$")]
OptionalName = Annotated[str, Field(max_length=253, pattern=rf"^({SUBDOMAIN})?$")]
ResourceName = Annotated[str, Field(max_length=317, pattern=rf"^{QUALIFIED_NAME}$")]
Word = Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$")]
Image = Annotated[str, Field(max_length=512, pattern=r"^[!-~]*$")]
Arguments = Annotated[list[Annotated[str, Field(max_length=16384)]], Field(max_length=256)]
PoolName = Literal["prefill", "decode"]
Percent = Annotated[int, Field(ge=1, le=100)]
FreeForm = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]
