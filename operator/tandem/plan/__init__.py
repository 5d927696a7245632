"""One deployment's pass, without I/O: what was observed goes in, children and status come out."""
