"""Strategies for choosing, merging and personalising sites."""
