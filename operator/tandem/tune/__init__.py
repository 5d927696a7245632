"""Searches, in the simulator, for the cheapest manifest that holds its SLO."""
