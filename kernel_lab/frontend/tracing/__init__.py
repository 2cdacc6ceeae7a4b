"""The tracer of NumPy functions."""
