"""The bundled models, thin over `theory`."""
