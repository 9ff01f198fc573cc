"""Coroutines that the daemon's loop runs a step at a time, without asyncio.

Work that has to wait, for a commit or for another process, is an `async def` that awaits `wait_until`.
Whoever owns its `Task` steps it once in each step of the loop, so waiting never holds up the watching.
"""

import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@types.coroutine
def wait_until(condition: Callable[[], object]) -> Generator[None, None, None]:
    """Hand control back to the loop until the condition holds. If it holds already, go straight on."""
    while not condition():
        yield


@types.coroutine
def next_step() -> Generator[None, None, None]:
    """Hand control back to the loop once, in the middle of long work."""
    yield


class Task(Generic[T]):
    """A coroutine in progress. It has a `result` once `step` has returned true."""

    result: T

    def __init__(self, coroutine: Coroutine[Any, None, T]) -> None:
        self._coroutine = coroutine

    def step(self) -> bool:
        """Run until the next wait, and return whether the task has ended. Raises what the task raises."""
        try:
            self._coroutine.send(None)
        except StopIteration as end:
            self.result = end.value
            return True
        return False

    def cancel(self) -> None:
        """End the task where it waits. Its `finally` blocks run."""
        self._coroutine.close()
