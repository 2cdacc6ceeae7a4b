"""The checker: races, tolerances, and the first stage that goes wrong."""
