"""Decides each revision's replica counts on the way to the pools' targets. Start at `planner`."""
