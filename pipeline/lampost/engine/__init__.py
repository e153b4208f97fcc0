"""Calling a model on cells, for `evaluate`, `sweep` and `verify` alike."""
