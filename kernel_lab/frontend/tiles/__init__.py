"""The parser of the tile language."""

from kernel_lab.frontend.tiles import collectives as collectives  # It registers its names.
