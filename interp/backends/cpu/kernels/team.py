"""The native step loop, and the threads that help with it.

Each thread has a cursor over its share of a step's tasks. It claims tasks from the front of its
own, and then from the back of the others'. A step is over when its tasks are counted as done, so a
thread that is asleep or descheduled holds nothing up. A thread reads the step only after it has
claimed a task, and until that is done the step cannot change.
"""

from typing import NamedTuple

import numpy as np

from interp.backends.cpu.codegen.kernel import (
    Address,
    Size,
    Words,
    atomic_add,
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    elements,
    helper,
    kernel,
    pause,
)

LINE = 16
"""Words that different threads write lie this far apart."""
_STEP, _SCRATCH, _SCRATCH_PITCH = 0, 1, 2
_BUSY = LINE
_DONE, _STATUS = 2 * LINE, 2 * LINE + 1
CURSORS = 3 * LINE

_TASK_BITS = 26
"""A cursor holds its next task, its end and the number of threads, from the low bits up."""
_TASK_MASK = (1 << _TASK_BITS) - 1
MAX_THREADS = 1024
_IDLE_SPINS = 1 << 15
"""About a millisecond: enough for the caller to come back with the next run."""
_SPINS_PER_YIELD = 1 << 10

STEP_WORDS = 3
"""A step is its kernel's address, its arguments' address and its number of tasks."""


class Team(NamedTuple):
    board: Words
    yield_core: Address
    """`sched_yield`, or 0."""


class Run(NamedTuple):
    team: Team
    steps: Address
    count: Size
    scratch_pitch: Size
    outcome: Words
    """Receives the status of the step that failed."""


@kernel
def run_steps(run: Run, threads: int, scratch: int) -> int:
    """Returns how many steps succeeded."""
    board = run.team.board
    if threads > 1:
        board[_SCRATCH], board[_SCRATCH_PITCH] = scratch, run.scratch_pitch
        atomic_store(board, _BUSY, 1)
    index, status = 0, 0
    while index < run.count and status == 0:
        address = run.steps + 8 * STEP_WORDS * index
        step = elements(address, np.int64)
        if threads > 1 and 1 < step[2] <= _TASK_MASK:
            status = _share_out(run.team, address, step[2], min(threads, step[2]))
        else:
            for task in range(step[2]):
                status = status or call(step[0], step[1], task, scratch)
        index += status == 0
    if threads > 1:
        atomic_store(board, _BUSY, 0)
    run.outcome[0] = status
    return index


@kernel
def serve(team: Team, thread: int, scratch: int) -> int:
    """Help until there has been no run for a while."""
    spins = 0
    while spins < _IDLE_SPINS or atomic_load(team.board, _BUSY):
        cursor = atomic_load(team.board, CURSORS + LINE * thread)
        if _has_tasks(cursor):
            _work(team.board, thread, cursor >> 2 * _TASK_BITS)
            spins = 0
        spins = _spin(team, spins)
    return 0


@helper
def _share_out(team: Team, step: int, tasks: int, threads: int) -> int:
    board = team.board
    board[_STEP], board[_DONE], board[_STATUS] = step, 0, 0
    for thread in range(threads):
        start, end = tasks * thread // threads, tasks * (thread + 1) // threads
        cursor = start | end << _TASK_BITS | threads << 2 * _TASK_BITS
        atomic_store(board, CURSORS + LINE * thread, cursor)
    _work(board, 0, threads)
    spins = 0
    while atomic_load(board, _DONE) < tasks:
        spins = _spin(team, spins)
    return board[_STATUS]


@helper
def _work(board: Words, thread: int, threads: int) -> None:
    done = 0
    for distance in range(threads):
        owner = (thread + distance) % threads
        while True:
            task = _claim(board, owner, thread)
            if task < 0:
                break
            step = elements(board[_STEP], np.int64)
            scratch = board[_SCRATCH] + thread * board[_SCRATCH_PITCH]
            status = call(step[0], step[1], task, scratch)
            if status:
                atomic_store(board, _STATUS, status)
            done += 1
    if done:
        atomic_add(board, _DONE, done)


@helper
def _claim(board: Words, owner: int, thread: int) -> int:
    """A task from `owner`'s cursor, or -1."""
    place = CURSORS + LINE * owner
    while True:
        cursor = atomic_load(board, place)
        if not _has_tasks(cursor) or thread >= cursor >> 2 * _TASK_BITS:
            return -1
        if owner == thread:
            if compare_and_swap(board, place, cursor, cursor + 1):
                return cursor & _TASK_MASK
        elif compare_and_swap(board, place, cursor, cursor - (1 << _TASK_BITS)):
            return (cursor >> _TASK_BITS & _TASK_MASK) - 1


@helper
def _has_tasks(cursor: int) -> bool:
    return cursor & _TASK_MASK < cursor >> _TASK_BITS & _TASK_MASK


@helper
def _spin(team: Team, spins: int) -> int:
    pause()
    if spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1 and team.yield_core:
        call(team.yield_core, 0)
    return spins + 1
