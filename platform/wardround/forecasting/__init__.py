"""Joins a model, an encoding and an outcome, to turn examples into forecasts."""
