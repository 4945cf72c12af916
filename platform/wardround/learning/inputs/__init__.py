"""What a module reads: batches, visit histories and images."""
