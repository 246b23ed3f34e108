"""Threads that wait for work in compiled code, so that a job of microseconds can be shared.

Waking a sleeping thread, and handing it the GIL, takes as long as a solver's whole round. So after
a job the helpers watch a *board* for a few milliseconds before they go back to the pool.
"""

import ctypes
import sys
from typing import NamedTuple

from mercer._runtime.compiler import Compiled, Function, compiled
from mercer._runtime.intrinsics.atomics import add, call, exchange
from mercer._runtime.signatures import Out1
from mercer._runtime.threads import DISMISSALS, allowance, watchers

# The board: how many more may join the job, how many have finished it and how many of those failed,
# and the job as a C function with its first argument.
_SEATS, _FINISHED, _FAILED, _FUNCTION, _ARGUMENT = range(DISMISSALS + 1, DISMISSALS + 6)
# How often a helper looks before it leaves. Each look takes a few tenths of a microsecond.
_LOOKS = 10_000

# Between looks a thread offers its core to any other that is ready to run.
if sys.platform == "win32":
    _YIELD = ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
else:
    _YIELD = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value


class _Team(NamedTuple):
    """The board, the most helpers that may join, and the address of `_YIELD`."""

    board: Out1[int]
    helpers: int
    pause: int


@compiled
def _watch(board: Out1[int], dismissals: int, pause: int) -> None:
    """A helper's loop: join each job that has a seat left, until none comes or it is dismissed."""
    looks = 0
    while looks < _LOOKS and board[DISMISSALS] == dismissals:
        seat = add(board, _SEATS, -1) if board[_SEATS] > 0 else 0
        if seat > 0:
            add(board, _FAILED, call(board[_FUNCTION], board[_ARGUMENT], seat))
            add(board, _FINISHED, 1)
        looks = 0 if seat > 0 else looks + 1
        call(pause, 0, 0)


@compiled
def _lead(team: _Team, function: int, argument: int) -> None:
    """Post a job, work on it as member 0, and wait for those helpers that joined it."""
    board, helpers, pause = team
    board[_FUNCTION], board[_ARGUMENT], board[_FINISHED], board[_FAILED] = function, argument, 0, 0
    exchange(board, _SEATS, helpers)
    add(board, _FAILED, call(function, argument, 0))
    joined = helpers - max(exchange(board, _SEATS, 0), 0)
    while add(board, _FINISHED, 0) < joined:
        call(pause, 0, 0)
    if board[_FAILED]:  # Only a build with checks of bounds can fail.
        raise IndexError


def shared(function: Function) -> Compiled:
    """A compiled function that several threads `run` at once. Its last argument is their number.

    It must take its tasks from a shared counter, since any one thread may end up doing them all.
    """
    declared = compiled(function)
    declared.leader = _lead
    return declared


def size(most: float) -> int:
    """How many threads to ask for, when a job could keep `most` of them busy."""
    return min(int(most), allowance()) if most >= 2 else 1


def run(function: Compiled, job: tuple, count: int) -> None:
    """Call the `shared` `function(*job, member)` on up to `count` threads, this one as member 0."""
    with watchers(count - 1, _watch, _YIELD) as board:
        function((board, count - 1, _YIELD), *job)
