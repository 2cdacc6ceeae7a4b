"""The choices that `schedule` makes, for each kind of kernel."""
