"""Turns a finished run into its tables and files."""
