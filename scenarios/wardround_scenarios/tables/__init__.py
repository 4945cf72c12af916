"""Reads files, stores and forms into one table of typed columns."""
