"""Make Ctrl-C end a study, even if the code that it lands in swallows it.

Python drops an exception that is raised in a finalizer, and some compiled code clears any. A user's training loop may
also catch Ctrl-C and return early, and the score of that half-trained model must never be stored.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def remembering_interrupts() -> Iterator[Callable[[], None]]:
    """Yield a function that raises a Ctrl-C of this block again. The end of the block calls it too."""
    handler, print_unraisable = signal.getsignal(signal.SIGINT), sys.unraisablehook
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield lambda: None  # Ctrl-C raises nothing here.
        return
    was_interrupted = False

    def remember(number: int, frame: FrameType | None) -> None:
        nonlocal was_interrupted
        try:
            handler(number, frame)
        except KeyboardInterrupt:
            was_interrupted = True
            raise

    def raise_if_interrupted() -> None:
        if was_interrupted:
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, remember)
    sys.unraisablehook = lambda dropped: None if was_interrupted else print_unraisable(dropped)
    try:
        yield raise_if_interrupted
    except Exception:  # The interrupt may have been turned into this error.
        raise_if_interrupted()
        raise
    finally:
        sys.unraisablehook = print_unraisable
        signal.signal(signal.SIGINT, handler)
    raise_if_interrupted()
