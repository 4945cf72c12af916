"""The local training loop, with its batches, optimisers and proximal steps."""
