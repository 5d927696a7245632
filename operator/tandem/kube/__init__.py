"""The Kubernetes client of the operator and the activator."""
