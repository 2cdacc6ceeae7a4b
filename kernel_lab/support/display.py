"""Programs and traces draw themselves, though the views that do it are in a layer above them."""

from typing import Any

views: Any = None
"""`kernel_lab.views`, which puts itself here when it is imported."""
