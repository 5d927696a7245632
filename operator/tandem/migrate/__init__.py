"""Turns other tools' manifests and command lines into InferenceDeployments, and accounts for all that they hold."""
