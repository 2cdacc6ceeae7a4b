"""Passes on graph IR, up to and including its lowering to loops."""
