"""Reads, samples and simulates graders' labels."""
