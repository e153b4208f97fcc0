"""Joining cubes by label."""
