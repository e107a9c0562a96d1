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
"""The words between what different threads write, to avoid false sharing."""
_STEP, _FIRST_TASK, _SCRATCH, _SCRATCH_PITCH = range(4)
_BUSY = LINE
_DONE, _STATUS = 2 * LINE, 2 * LINE + 1
CURSORS = 3 * LINE

_TASK_BITS = 26
"""The width of a cursor's fields: from the low bits up, its next task, its end and the threads."""
_TASK_MASK = (1 << _TASK_BITS) - 1
MAX_THREADS = 1024
_IDLE_SPINS = 1 << 15
"""How long an idle worker spins, about a millisecond: enough for the next run to come."""
_SPINS_PER_YIELD = 1 << 10

_FIRST_WAVE = 32
"""The tasks for each thread between two looks at the clock. Waves grow while they are short."""
_SHORT_WAVE = 10_000_000  # Nanoseconds.

STAMP, AT_STEP, AT_TASK, STATUS, STARTED = range(5)
HEAD_WORDS = 8
"""The words of a table before its steps: its stamp and its progress."""
KERNEL, ARGUMENTS, TASKS, ROUND, ENDED = range(5)
STEP_WORDS = 5
DONE, PAUSED, FAILED = range(3)


class PoolState(NamedTuple):
    queue: Int64s
    """The current step, and each thread's cursor."""
    yield_core: Address
    """`sched_yield`, or 0."""
    clock: Address


class Run(NamedTuple):
    """A table of steps for one set of sizes, and where in an arena it runs."""

    pool: PoolState
    threads: Size
    steps: Size
    words: Int64s
    word_count: Size
    in_arena: Int64s
    """The positions of the words that are offsets into the arena."""
    in_arena_count: Size
    in_arrays: Int64s
    """The position of each word that is an offset into an array, and that array."""
    in_arrays_count: Size
    added: Int64s
    """The position of each word to which a call adds one of its terms, and that term."""
    added_count: Size
    arrays: Size
    data_word: Size
    """The word of a NumPy array object that holds the address of its elements."""
    table: Size
    scratch: Size
    scratch_pitch: Size


@kernel
def run_steps(run: Run, call_address: int, arena: int) -> int:
    """Run a table's steps until they are done, one fails, or it is time to pause.

    A call's words are whether it resumes, the nanoseconds until it pauses, the arrays' ids and its
    terms. A pause lets Python look at signals and deadlines. No thread works during it.
    """
    given, table = elements(call_address, np.int64), elements(arena + run.table, np.int64)
    now = _now(run.pool)
    if not given[0]:
        _relocate(run, table, arena, call_address + 16)
        table[AT_STEP], table[AT_TASK], table[STARTED] = 0, 0, now
    queue, scratch = run.pool.queue, arena + run.scratch
    # A caller that finds the pool in use works alone.
    threads = run.threads if run.threads > 1 and compare_and_swap(queue, _BUSY, 0, 1) else 1
    if threads > 1:
        queue[_SCRATCH], queue[_SCRATCH_PITCH] = scratch, run.scratch_pitch
    index, first, status = table[AT_STEP], table[AT_TASK], 0
    pause_at, wave = now + given[1], _FIRST_WAVE * threads
    while index < run.steps and status == 0 and now <= pause_at:
        step = elements(address(table) + 8 * (HEAD_WORDS + STEP_WORDS * index), np.int64)
        tasks, began = min(step[TASKS] - first, wave), now
        if step[ROUND]:
            tasks = min(tasks, step[ROUND] - first % step[ROUND])
        if threads > 1 and step[TASKS] > 1:  # Counting a task as done fences its streamed stores.
            status = _distribute(run.pool, address(step), first, tasks, min(threads, tasks))
        else:
            for task in range(first, first + tasks):
                status = status or call(step[KERNEL], step[ARGUMENTS], task, scratch)
        now, first = _now(run.pool), first + tasks
        if status == 0 and first >= step[TASKS]:
            step[ENDED] = now
            index, first, wave = index + 1, 0, _FIRST_WAVE * threads
        elif now - began < _SHORT_WAVE:
            wave = min(4 * wave, _TASK_MASK)
    if threads > 1:
        atomic_store(queue, _BUSY, 0)
    table[AT_STEP], table[AT_TASK], table[STATUS] = index, first, status
    return FAILED if status else PAUSED if index < run.steps else DONE


@helper
def _relocate(run: Run, table: Int64s, arena: int, ids: int) -> None:
    """Turn offsets into addresses. An arena that ran this table last has most of them."""
    if run.added_count or table[STAMP] != run.words[STAMP]:
        copy_bytes(address(table), address(run.words), 8 * run.word_count)
        for i in range(run.in_arena_count):
            table[run.in_arena[i]] += arena
    for i in range(run.in_arrays_count):
        position, array = run.in_arrays[2 * i], elements(ids, np.int64)[run.in_arrays[2 * i + 1]]
        table[position] = run.words[position] + elements(array, np.int64)[run.data_word]
    for i in range(run.added_count):
        table[run.added[2 * i]] += elements(ids, np.int64)[run.arrays + run.added[2 * i + 1]]


@helper
def _now(pool: PoolState) -> int:
    """Read Python's clock, which up to 3.12 returns the time, and later stores it."""
    stored = stack()
    stored[0] = 0
    returned = call(pool.clock, stored)
    return stored[0] or returned


@kernel
def serve(pool: PoolState, thread: int, scratch: int) -> int:
    """Work as a pool thread until there has been no run for a while."""
    spins = 0
    while spins < _IDLE_SPINS or atomic_load(pool.queue, _BUSY):
        cursor = atomic_load(pool.queue, CURSORS + LINE * thread)
        if _has_tasks(cursor):
            _work(pool.queue, thread, cursor >> 2 * _TASK_BITS)
            spins = 0
        spins = _spin(pool, spins)
    return 0


@helper
def _distribute(pool: PoolState, step: int, first: int, tasks: int, threads: int) -> int:
    queue = pool.queue
    queue[_STEP], queue[_FIRST_TASK], queue[_DONE], queue[_STATUS] = step, first, 0, 0
    for thread in range(threads):
        start, end = tasks * thread // threads, tasks * (thread + 1) // threads
        cursor = start | end << _TASK_BITS | threads << 2 * _TASK_BITS
        atomic_store(queue, CURSORS + LINE * thread, cursor)
    _work(queue, 0, threads)
    spins = 0
    while atomic_load(queue, _DONE) < tasks:
        spins = _spin(pool, spins)
    return queue[_STATUS]


@helper
def _work(queue: Int64s, thread: int, threads: int) -> None:
    done = 0
    for distance in range(threads):
        owner = (thread + distance) % threads
        while True:
            task = _claim(queue, owner, thread)
            if task < 0:
                break
            step = elements(queue[_STEP], np.int64)
            scratch = queue[_SCRATCH] + thread * queue[_SCRATCH_PITCH]
            status = call(step[KERNEL], step[ARGUMENTS], queue[_FIRST_TASK] + task, scratch)
            if status:
                atomic_store(queue, _STATUS, status)
            done += 1
    if done:
        atomic_add(queue, _DONE, done)


@helper
def _claim(queue: Int64s, owner: int, thread: int) -> int:
    """Claim and return a task from `owner`'s cursor, or -1."""
    place = CURSORS + LINE * owner
    while True:
        cursor = atomic_load(queue, place)
        if not _has_tasks(cursor) or thread >= cursor >> 2 * _TASK_BITS:
            return -1
        if owner == thread:
            if compare_and_swap(queue, place, cursor, cursor + 1):
                return cursor & _TASK_MASK
        elif compare_and_swap(queue, place, cursor, cursor - (1 << _TASK_BITS)):
            return (cursor >> _TASK_BITS & _TASK_MASK) - 1


@helper
def _has_tasks(cursor: int) -> bool:
    return cursor & _TASK_MASK < cursor >> _TASK_BITS & _TASK_MASK


@helper
def _spin(pool: PoolState, spins: int) -> int:
    pause()
    if spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1 and pool.yield_core:
        call(pool.yield_core, 0)
    return spins + 1
