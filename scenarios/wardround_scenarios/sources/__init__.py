"""Data that comes from no file of the user: synthetic cohorts and public sets."""
