"""The parser of the tile language."""

# They register their names.
from kernel_lab.frontend.tiles import collectives as collectives
from kernel_lab.frontend.tiles import products as products
from kernel_lab.frontend.tiles import reductions as reductions
from kernel_lab.frontend.tiles import tensor_cores as tensor_cores
