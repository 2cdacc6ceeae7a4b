"""Passes on kernel IR."""
