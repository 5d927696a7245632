"""Tandem's own dependencies that the operator's image leaves out. Import them only where they are used."""

from importlib.util import find_spec

from tandem.toolchain.errors import ToolchainError

LEFT_OUT_OF_IMAGE = {"rattler": "py-rattler", "pyroute2": "pyroute2", "uv": "uv"}
"""By module, the package that holds it."""


def require(*modules: str) -> None:
    if missing := " ".join(LEFT_OUT_OF_IMAGE[module] for module in modules if not find_spec(module)):
        raise ToolchainError(
            f"This needs packages that are not installed here, as in the operator's image: {missing}. "
            f"Run it from a full install of Tandem, or add them with `pip install {missing}`."
        )
