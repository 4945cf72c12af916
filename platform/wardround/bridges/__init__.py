"""Flower's strategies inside a study."""
