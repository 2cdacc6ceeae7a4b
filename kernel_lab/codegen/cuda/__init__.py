"""The printer of CUDA C++, and its helper functions."""
