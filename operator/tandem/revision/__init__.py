"""Names a spec's revision, and freezes it with everything that was resolved."""
