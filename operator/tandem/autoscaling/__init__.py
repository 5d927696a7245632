"""Recommends a replica count for each pool from its load, and shares the GPU budget. Start at `policy`."""
