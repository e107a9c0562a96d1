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
    Int64s,
    Size,
    address,
    atomic_add,
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    copy_bytes,
    elements,
    helper,
    kernel,
    pause,
    stack,
)

LINE = 16
"""Int64s that different threads write lie this far apart."""
_STEP, _FIRST_TASK, _SCRATCH, _SCRATCH_PITCH = range(4)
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

_FIRST_WAVE = 32
"""The tasks for each thread between two looks at the clock. Waves grow while they are short."""
_SHORT_WAVE = 10_000_000

STAMP, AT_STEP, AT_TASK, STATUS, STARTED = range(5)
HEAD_WORDS = 8
"""A table starts with its stamp and its progress. Then come the steps."""
KERNEL, ARGUMENTS, TASKS, ROUND, ENDED = range(5)
"""A step whose `ROUND` is not 0 finishes each round of so many tasks before it begins the next."""
STEP_WORDS = 5
DONE, PAUSED, FAILED = range(3)


class Team(NamedTuple):
    board: Int64s
    yield_core: Address
    """`sched_yield`, or 0."""
    clock: Address


class Run(NamedTuple):
    """A table of steps for one set of sizes, and where in an arena it runs."""

    team: Team
    threads: Size
    steps: Size
    words: Int64s
    word_count: Size
    in_arena: Int64s
    """The positions of the words that are offsets into the arena."""
    in_arena_count: Size
    in_arrays: Int64s
    """In pairs: the position of a word that is an offset into an array, and which array."""
    in_arrays_count: Size
    data_word: Size
    """The word of a NumPy array object that holds the address of its elements."""
    table: Size
    scratch: Size
    scratch_pitch: Size


@kernel
def run_steps(run: Run, call_address: int, arena: int) -> int:
    """A call is whether it resumes, the nanoseconds until it pauses, and the arrays' ids.

    A pause lets Python look at signals and deadlines. No thread works during it.
    """
    given, table = elements(call_address, np.int64), elements(arena + run.table, np.int64)
    now = _now(run.team)
    if not given[0]:
        _place(run, table, arena, call_address + 16)
        table[AT_STEP], table[AT_TASK], table[STARTED] = 0, 0, now
    board, scratch = run.team.board, arena + run.scratch
    # A caller that finds the pool in use works alone.
    threads = run.threads if run.threads > 1 and compare_and_swap(board, _BUSY, 0, 1) else 1
    if threads > 1:
        board[_SCRATCH], board[_SCRATCH_PITCH] = scratch, run.scratch_pitch
    index, first, status = table[AT_STEP], table[AT_TASK], 0
    pause_at, wave = now + given[1], _FIRST_WAVE * threads
    while index < run.steps and status == 0 and now <= pause_at:
        step = elements(address(table) + 8 * (HEAD_WORDS + STEP_WORDS * index), np.int64)
        tasks, began = min(step[TASKS] - first, wave), now
        if step[ROUND]:
            tasks = min(tasks, step[ROUND] - first % step[ROUND])
        if threads > 1 and step[TASKS] > 1:  # Counting a task as done fences its streamed stores.
            status = _share_out(run.team, address(step), first, tasks, min(threads, tasks))
        else:
            for task in range(first, first + tasks):
                status = status or call(step[KERNEL], step[ARGUMENTS], task, scratch)
        now, first = _now(run.team), first + tasks
        if status == 0 and first >= step[TASKS]:
            step[ENDED] = now
            index, first, wave = index + 1, 0, _FIRST_WAVE * threads
        elif now - began < _SHORT_WAVE:
            wave = min(4 * wave, _TASK_MASK)
    if threads > 1:
        atomic_store(board, _BUSY, 0)
    table[AT_STEP], table[AT_TASK], table[STATUS] = index, first, status
    return FAILED if status else PAUSED if index < run.steps else DONE


@helper
def _place(run: Run, table: Int64s, arena: int, ids: int) -> None:
    """Turn offsets into addresses. An arena that ran this table last has most of them."""
    if table[STAMP] != run.words[STAMP]:
        copy_bytes(address(table), address(run.words), 8 * run.word_count)
        for i in range(run.in_arena_count):
            table[run.in_arena[i]] += arena
    for i in range(run.in_arrays_count):
        position, array = run.in_arrays[2 * i], elements(ids, np.int64)[run.in_arrays[2 * i + 1]]
        table[position] = run.words[position] + elements(array, np.int64)[run.data_word]


@helper
def _now(team: Team) -> int:
    """Python's clock returns the time up to 3.12. Later ones store it, and return 0."""
    stored = stack()
    stored[0] = 0
    returned = call(team.clock, stored)
    return stored[0] or returned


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
def _share_out(team: Team, step: int, first: int, tasks: int, threads: int) -> int:
    board = team.board
    board[_STEP], board[_FIRST_TASK], board[_DONE], board[_STATUS] = step, first, 0, 0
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
def _work(board: Int64s, thread: int, threads: int) -> None:
    done = 0
    for distance in range(threads):
        owner = (thread + distance) % threads
        while True:
            task = _claim(board, owner, thread)
            if task < 0:
                break
            step = elements(board[_STEP], np.int64)
            scratch = board[_SCRATCH] + thread * board[_SCRATCH_PITCH]
            status = call(step[KERNEL], step[ARGUMENTS], board[_FIRST_TASK] + task, scratch)
            if status:
                atomic_store(board, _STATUS, status)
            done += 1
    if done:
        atomic_add(board, _DONE, done)


@helper
def _claim(board: Int64s, owner: int, thread: int) -> int:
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
