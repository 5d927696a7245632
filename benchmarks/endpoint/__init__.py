"""What an InferenceEndpoint costs, whether it keeps tenants apart, and whether changes lose requests."""
