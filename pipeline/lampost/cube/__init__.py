"""The stored format and its schema. It knows no model and no study."""
