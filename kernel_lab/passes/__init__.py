"""The passes, one in each file, and the pipeline that runs them."""
