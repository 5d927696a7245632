"""The one error that the toolchain raises."""


class ToolchainError(Exception):
    """Says what could not be fetched or stored, and the way out."""
