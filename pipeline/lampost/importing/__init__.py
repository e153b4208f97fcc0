"""Runs made elsewhere as a cube: a source becomes rows, rows become cells on a grid, and those are stored."""
