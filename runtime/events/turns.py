"""Sharing a model among cameras."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """A lock that is handed on in the order in which it was asked for."""

    def __init__(self) -> None:
        # By process, as a fork leaves the holder behind.
        self._queues: dict[int, tuple[threading.Condition, deque[object]]] = {}

    @contextmanager
    def take(self) -> Iterator[None]:
        changed, queue = self._queues.setdefault(os.getpid(), (threading.Condition(), deque()))
        with changed:
            queue.append(ticket := object())
            changed.wait_for(lambda: queue[0] is ticket)
        try:
            yield
        finally:
            with changed:
                queue.popleft()
                changed.notify_all()
