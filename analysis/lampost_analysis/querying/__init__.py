"""Selecting, filtering and reducing a cube into a table."""
