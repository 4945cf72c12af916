"""Strategies against forgetting, and for sparsity and pruning."""
