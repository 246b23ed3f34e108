"""A forked child inherits every lock as it stands, and none of the threads that would free it."""

import os
import threading


def fork_waits_for(lock: "threading.RLock") -> None:
    """Have a fork wait until no other thread holds a reentrant `lock`."""
    if hasattr(os, "register_at_fork"):
        free = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=free, after_in_child=free)
