"""Figures: one slice of a cube read, and drawn as lines or a heat map; and the look that all figures share."""
