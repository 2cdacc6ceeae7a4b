"""From what the user gives to a program that runs: binding, specializing and compiling."""
