"""Decodes images and volumes."""
