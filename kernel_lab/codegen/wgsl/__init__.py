"""The printer of WGSL, and its helper functions."""
