"""Downloads programs and Python environments into a cache, for the sandbox, the simulator and the tests."""
