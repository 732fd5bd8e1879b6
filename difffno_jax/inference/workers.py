"""The thread pool of chunked inference. Concurrent small calls use a CPU better than one large call."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from difffno_jax.threads import CORE_COUNT

THREAD_COUNT = min(CORE_COUNT, 8)  # more threads would wait for the GIL
_POOL = ThreadPoolExecutor(THREAD_COUNT, "difffno-inference")
_MAX_PENDING_COUNT = 8 * THREAD_COUNT


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """A lazy `map` on the shared threads, with at most `_MAX_PENDING_COUNT` items submitted and unconsumed.

    An exception in the caller, such as KeyboardInterrupt, cancels the pending items without waiting.
    `function` must not call `map_in_parallel`.
    """
    return _POOL.map(function, items, buffersize=_MAX_PENDING_COUNT)


class TaskGraph:
    """Runs compiled calls on the shared threads. An argument may be the future of an earlier call.

    The threads take calls in the order of submission, so a call that waits for its arguments cannot deadlock.
    """

    def __init__(self) -> None:
        self._pending: deque[Future[Any]] = deque()

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Schedules `function(*arguments)`. It blocks while too many earlier calls are unfinished.

        It may raise the exception of an earlier call.
        """
        # A finished future holds its result, whose buffer could otherwise be reused while it is in cache.
        while self._pending and (self._pending[0].done() or len(self._pending) >= _MAX_PENDING_COUNT):
            self._pending.popleft().result()
        self._pending.append(_POOL.submit(_call_with_results, function, arguments))
        return self._pending[-1]


def _call_with_results[Result](function: Callable[..., Result], arguments: Iterable[Any]) -> Result:
    output = function(*(each.result() if isinstance(each, Future) else each for each in arguments))
    return jax.block_until_ready(output)  # without the wait, XLA would run all threads' calls in sequence
