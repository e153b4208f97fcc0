"""Queries, fits, figures and reports from lampost cubes."""
