"""A module's inputs: batches, visit histories and images."""
