"""Report sections: `generic` for any cube, and one module for each bundled model, named after it."""
