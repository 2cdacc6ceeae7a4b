"""A second process for the suite's cases. A fault on a GPU spoils the process that made it."""

from __future__ import annotations

import math
import multiprocessing
import signal
from collections.abc import Callable
from typing import Any, TypeVar

from kernel_lab.errors import Error, first_line
from kernel_lab.simulator import progress

T = TypeVar("T")


class Worker:
    """A second process. It starts when it is first called, and again after each failure."""

    def __init__(self) -> None:
        self._process: Any = None

    def call(self, work: Callable[[], T], seconds: float) -> T:
        """Raises `Error` if the work fails or crashes, and `TimeoutError` if it takes too long."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(work)
            if not self._pipe.poll(seconds):
                raise TimeoutError
            result: T
            result, cause = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            cause = f"its process died with the exit code {self._process.exitcode}"
        except BaseException:
            self.stop()
            raise
        if cause:
            self.stop()
            raise Error(cause)
        return result

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent sees Ctrl-C too, and ends this.
    progress.PATIENCE_SECONDS = math.inf  # A second bar would write over the parent's.
    while True:
        try:
            work = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((work(), ""))
        except Error as error:
            pipe.send((None, error.cause))
        except Exception as error:
            pipe.send((None, f"{type(error).__name__}: {first_line(error)}"))
