"""`spec.workload`: the traffic that layouts and counts are chosen for."""

from typing import Annotated

from pydantic import Field

from tandem.api.base import Written

Tokens = Annotated[int, Field(ge=1, le=10_000_000)]


class Traffic(Written):
    input_tokens: Tokens
    """The mean length of a prompt."""
    output_tokens: Tokens
    """The mean length of a reply."""
    shared_prefix_percentage: Annotated[int, Field(ge=0, le=99)] = 0
    """How much of a prompt is a prefix that the workers have already cached."""
    requests_per_second: Annotated[float, Field(ge=0.001, le=1_000_000)] | None = None
    """The rate to size for. A new deployment's autoscaled pools start with the replicas that it needs."""
