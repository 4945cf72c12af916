"""Metrics from what sites may send: sums, confusion matrices and histograms."""
