"""Turns a table into patients, visits, examples, splits and sites."""
