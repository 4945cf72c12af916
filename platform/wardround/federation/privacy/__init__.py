"""The privacy rule for what may leave a site, and the log of what did."""
