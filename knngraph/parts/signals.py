"""Changes what a signal does, for a while."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def handled(number: int, handler: Any) -> Iterator[None]:
    """Does nothing off the main thread, where Python allows no change."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # Python reports None for a handler that C code has set, and cannot put it back.
            stack.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield
