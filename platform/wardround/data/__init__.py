"""The one door to the data, and what comes through it."""
