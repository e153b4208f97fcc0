"""What a model declares and implements. Bundled models and users' models share it."""
