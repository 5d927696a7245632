"""An InferenceEndpoint's proxy, its other children and its status. Pure."""
