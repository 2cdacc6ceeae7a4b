"""`python -m kernel_lab` is the `kernel-lab` command, for a checkout that is not installed."""

from kernel_lab.cli import main

raise SystemExit(main())
