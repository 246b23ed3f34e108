"""A forked child inherits every lock as it stands, and none of the threads that would free it."""

import os
import threading

_locks: list["threading.RLock"] = []
_forking = threading.local()


def fork_waits_for(lock: "threading.RLock") -> None:
    """Have a fork wait until no other thread holds a reentrant `lock`.

    A fork takes the locks in the order that they came, so no thread may take them in another.
    """
    _locks.append(lock)


def _take() -> None:
    _forking.taken = []
    for lock in _locks:  # An import that this waits for may add more.
        lock.acquire()
        _forking.taken.append(lock)


def _free() -> None:
    for lock in reversed(vars(_forking).pop("taken", [])):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take, after_in_parent=_free, after_in_child=_free)
