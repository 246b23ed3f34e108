"""A forked child inherits every lock as it stands, and none of the threads that would free it."""

import os
import threading
from typing import Any


def fork_waits_for(lock: Any) -> None:
    """Have a fork wait until no other thread holds a reentrant `lock`."""
    forking = threading.local()

    def take() -> None:
        forking.holds = lock.acquire()

    def free() -> None:
        # A fork that was already waiting when this was registered has not called `take`.
        if vars(forking).pop("holds", False):
            lock.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=take, after_in_parent=free, after_in_child=free)
