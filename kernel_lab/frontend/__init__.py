"""From Python to IR: the NumPy tracer, and the parser of the tile language."""
