"""Finding, loading, fingerprinting and shipping a model."""
