"""Models, losses and local training. Needs only torch and NumPy."""
