"""The parser of the tile language."""
