"""The one error that a benchmark raises."""


class BenchError(Exception):
    """Names the cause and the remedy."""
