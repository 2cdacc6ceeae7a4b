"""Source in the tile language, which the compiler inlines: an expansion or a strategy in each file.

What follows from Python's own values, such as a branch on a flag, is decided while inlining.
"""
