"""Arranges examples in stages, as one Avalanche benchmark per site."""
