"""A worker thread that processes only the latest frame, so that overload drops frames and adds no latency."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

RETRY_INTERVAL_S = 0.1

FrameT = TypeVar("FrameT")


class LatestFrameWorker(Generic[FrameT]):
    """Runs every submitted command in order, and before the pending frame."""

    def __init__(self, process_frame: Callable[[FrameT], bool]) -> None:
        """If `process_frame` returns False, it is called again with that frame or a newer one."""
        self._process_frame = process_frame
        self._condition = threading.Condition()
        self._commands: deque[Callable[[], None]] = deque()
        self._pending_frame: FrameT | None = None
        self._idle_task: Callable[[], None] | None = None
        self._is_running = True
        self.dropped_count = 0
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def submit_frame(self, frame: FrameT) -> None:
        with self._condition:
            if self._pending_frame is not None:
                self.dropped_count += 1
            self._pending_frame = frame
            self._condition.notify()

    def submit_command(self, command: Callable[[], None]) -> None:
        with self._condition:
            self._commands.append(command)
            self._condition.notify()

    def submit_idle_task(self, task: Callable[[], None]) -> None:
        """Run `task` once, unless newer work is pending by then. Submit it periodically."""
        with self._condition:
            self._idle_task = task
            self._condition.notify()

    def stop_thread(self) -> None:
        with self._condition:
            self._is_running = False
            self._condition.notify()
        self._thread.join()

    def _has_work(self) -> bool:
        return self._pending_frame is not None or bool(self._commands or self._idle_task) or not self._is_running

    def _run_loop(self) -> None:
        frame = None
        while True:
            with self._condition:
                self._condition.wait_for(self._has_work, None if frame is None else RETRY_INTERVAL_S)
                if not self._is_running:
                    return
                commands = list(self._commands)
                self._commands.clear()
                if self._pending_frame is not None:
                    frame = self._pending_frame
                    self._pending_frame = None
            for command in commands:
                command()
            if frame is not None and self._process_frame(frame):
                frame = None
            with self._condition:
                idle_task = self._idle_task if self._pending_frame is None and not self._commands else None
                self._idle_task = None
            if idle_task:
                idle_task()
