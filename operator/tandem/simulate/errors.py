"""How a simulation says that it cannot run."""


class SimulationError(Exception):
    """Names the cause and the remedy."""


class Unsupported(SimulationError):
    """The simulator has no timings or no model for these settings. Others may work."""
