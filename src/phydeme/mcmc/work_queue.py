"""A lock-free queue that distributes the items of each step of a round to threads, within compiled code.

The thread that completes a step's last item runs the step's serial part and enqueues the next step. A thread
waits only for threads that are taking or processing an item, so a descheduled idle thread causes no delay.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from phydeme.jit.array_types import Integers
from phydeme.jit.decorators import inline
from phydeme.mcmc.workers import run_in_parallel

REMAINING_STEPS, AVAILABLE_ITEMS, TAKEN_ITEMS, COMPLETED_ITEMS = range(4)  # indices into `counters`
MAX_SPIN_COUNT = 20_000  # polls of the queue before the thread sleeps for SLEEP_SECONDS
SLEEP_SECONDS = 1e-4


class WorkQueue(NamedTuple):
    counters: Integers
    item_order: Integers  # the items of a step, in dequeue order


@intrinsic
def _fetch_and_add(_: Any, counters: Any, index: Any, increment: Any) -> Any:
    """Atomically add `increment` to `counters[index]`, and return the previous value.

    The operation is sequentially consistent, so it publishes the thread's earlier writes.
    """

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array = context.make_array(counters)(context, builder, arguments[0])
        address = builder.gep(array.data, [arguments[1]])
        return builder.atomic_rmw("add", address, arguments[2], "seq_cst")

    return types.int64(counters, types.intp, types.int64), generate_code


@inline
def take_next_item(queue: WorkQueue) -> int:
    """Dequeue an item. Return -1 if the round has ended, or after MAX_SPIN_COUNT unsuccessful polls."""
    for _ in range(MAX_SPIN_COUNT):
        if _fetch_and_add(queue.counters, REMAINING_STEPS, 0) <= 0:
            break
        if _fetch_and_add(queue.counters, AVAILABLE_ITEMS, 0) > 0:
            if _fetch_and_add(queue.counters, AVAILABLE_ITEMS, -1) > 0:
                taken_count = _fetch_and_add(queue.counters, TAKEN_ITEMS, 1)
                return queue.item_order[taken_count % len(queue.item_order)]
            _fetch_and_add(queue.counters, AVAILABLE_ITEMS, 1)
    return -1


@inline
def complete_item(queue: WorkQueue) -> bool:
    """Count an item as completed, and return whether it was the last of its step."""
    return (_fetch_and_add(queue.counters, COMPLETED_ITEMS, 1) + 1) % len(queue.item_order) == 0


@inline
def end_step(queue: WorkQueue) -> None:
    if _fetch_and_add(queue.counters, REMAINING_STEPS, -1) > 1:
        _fetch_and_add(queue.counters, AVAILABLE_ITEMS, len(queue.item_order))


def run_work_queue(
    process_items: Callable[[int, WorkQueue], bool], item_order: Integers, step_count: int, thread_count: int
) -> None:
    """Run a round of `step_count` steps on `thread_count` threads.

    `process_items(thread_index, queue)` dequeues items until it gets -1. It returns False to abort the round.
    """
    queue = WorkQueue(np.array([step_count, len(item_order), 0, 0], np.int64), item_order)

    def run_thread(thread_index: int, _: int) -> None:
        try:
            while process_items(thread_index, queue) and queue.counters[REMAINING_STEPS] > 0:
                time.sleep(SLEEP_SECONDS)
        finally:
            queue.counters[REMAINING_STEPS] = 0

    run_in_parallel(run_thread, range(thread_count), thread_count)
