"""Graphs of tensors and of iter domains."""
