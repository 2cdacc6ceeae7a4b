"""What the layers below the views know about being shown."""

import sys
from typing import Any

views: Any = None
"""`kernel_lab.views`, which puts itself here on import, so that programs can draw themselves."""


def shell() -> Any:
    """The running IPython shell, or None. IPython is not imported just to ask."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def is_in_a_notebook() -> bool:
    return hasattr(shell(), "kernel")
