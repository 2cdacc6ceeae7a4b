"""Progress bars that leave nothing behind: in a terminal, in a notebook or under a widget."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from kernel_lab.support.display import is_in_a_notebook
from kernel_lab.support.scopes import setting

Show = Callable[[str], None]
_show: ContextVar[Show | None] = ContextVar("show", default=None)


def progress_shown_by(show: Show) -> AbstractContextManager[None]:
    """Hand each state of a bar to `show`. What a widget's callback prints, nobody would see."""
    return setting(_show, show)


@contextmanager
def bar(**options: Any) -> Iterator[Any]:
    """A tqdm with these options. One within another is not shown."""
    from tqdm import tqdm

    with ExitStack() as stack:
        if show := _show.get() or stack.enter_context(_in_a_notebook()):
            stream = SimpleNamespace(write=lambda text: text.strip() and show(text.strip()))
            options |= {"file": stream, "position": 0, "ascii": False}
        stack.enter_context(progress_shown_by(lambda _: None))
        yield stack.enter_context(tqdm(leave=False, **options))


@contextmanager
def _in_a_notebook() -> Iterator[Show | None]:
    """An output that is replaced each time. Text on a stream cannot be taken back there."""
    if not is_in_a_notebook():
        yield None
        return
    handle = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)
    try:
        yield lambda text: handle.update({"text/plain": text}, raw=True)
    finally:
        handle.update({"text/plain": ""}, raw=True)
