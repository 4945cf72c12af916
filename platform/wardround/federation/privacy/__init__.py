"""What may leave a site, and the log of what did."""
