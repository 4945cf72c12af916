"""Comparisons of methods, and the page on which graders label items."""
