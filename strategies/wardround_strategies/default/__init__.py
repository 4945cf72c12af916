"""The default recipe and its parts."""
