"""What the operator asks of routers, workers, the activator and DCGM."""
