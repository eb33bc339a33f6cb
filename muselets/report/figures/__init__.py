"""Figures, written as SVG directly: that takes milliseconds, and leaves any script to the viewer to set."""
