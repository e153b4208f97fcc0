"""The stored format: layout, writing, locking and opening."""
