"""The books of one link: messages to frames and back. No sockets, and the caller holds the lock."""

import threading
import time
from collections import deque

from fedstack.net.failures import Failure, Mismatch
from fedstack.net.frames import CHUNK_BYTES, MAX_MESSAGE_BYTES, STEPS_PER_FRAME, Frame, Header

# A sender waits once this much is unread. The receiver never stops reading its socket, so
# heartbeats and failure notices are not held up with the data.
BACKLOG_BYTES = 2**28
# About what a queued message costs beyond its payload, so that tiny ones are bounded too.
_OVERHEAD_BYTES = 256


class Steps:
    """Compares two banks' steps as they come. None stands for the end of the job."""

    def __init__(self) -> None:
        self.unsent: deque[str | None] = deque()
        self.mine: deque[str | None] = deque()
        self.theirs: deque[str | None] = deque()
        self._agreed = 0

    def compare(self) -> Mismatch | None:
        while self.mine and self.theirs:
            if self.mine[0] != self.theirs[0]:
                return Mismatch(self._agreed + 1, self.theirs[0], self.mine[0])
            self.mine.popleft()
            self.theirs.popleft()
            self._agreed += 1
        return None


class Link:
    def __init__(self, peer: str, writable: threading.Condition) -> None:
        self.peer = peer
        self.writable = writable
        self.steps = Steps()
        self.inbox: deque[tuple[Header, bytearray]] = deque()
        self.backlog = 0
        self.allowance = BACKLOG_BYTES
        self.ended = False

        self.heard_at = time.monotonic()
        self.peer_stage = ""
        self.peer_stuck = False
        self.peer_ready = False
        self.peer_closing = False
        self.peer_finished = False

        self._outbox: deque[Frame] = deque()
        self._arriving: tuple[Header, bytearray] | None = None
        self._freed = 0
        self._told_stage = ""
        self._finished = False

    def put(self, header: Header, payload: bytes) -> None:
        view = memoryview(payload)
        for start in range(0, len(view), CHUNK_BYTES):
            self._queue(Frame(None if start else header, view[start : start + CHUNK_BYTES]))
        self.backlog += header.size + _OVERHEAD_BYTES

    def take(self) -> tuple[Header, bytearray]:
        header, payload = self.inbox.popleft()
        self._freed += header.size + _OVERHEAD_BYTES
        if self._owes_room():
            self.writable.notify()
        return header, payload

    def step(self, label: str | None) -> None:
        self.steps.mine.append(label)
        self.steps.unsent.append(label)
        if len(self.steps.unsent) == STEPS_PER_FRAME:
            self.writable.notify()

    def has_room(self) -> bool:
        return self.backlog < self.allowance

    def widen(self) -> None:
        self.allowance = self.backlog + BACKLOG_BYTES

    def announce_ready(self) -> None:
        self._queue(Frame(ready=True))

    def close(self) -> None:
        self._queue(Frame(closing=True))

    def finish(self, failure: Failure | None) -> None:
        """Queues the last frame, once."""
        if self._finished:
            return
        self._finished = True
        # Small messages still go first, as they may tell the peer more than the notice can.
        unsent = sum(len(frame.chunk or b"") for frame in self._outbox)
        while failure and unsent > CHUNK_BYTES:
            unsent -= len(self._outbox.pop().chunk or b"")
        self._queue(Frame(last=True, failure=failure))

    def has_news(self, stage: str) -> bool:
        """Whether to write now. A few steps are no reason to: they wait for the next frame."""
        return (
            bool(self._outbox)
            or stage != self._told_stage
            or self._owes_room()
            or len(self.steps.unsent) >= STEPS_PER_FRAME
        )

    def next_frame(self, stage: str, stuck: bool) -> Frame:
        unsent = self.steps.unsent
        # A message never overtakes the steps before it.
        ready = self._outbox and len(unsent) <= STEPS_PER_FRAME
        frame = self._outbox.popleft() if ready else Frame()
        frame.steps = tuple(unsent.popleft() for _ in range(min(len(unsent), STEPS_PER_FRAME)))
        frame.freed, self._freed = self._freed, 0
        frame.stuck = stuck
        if stage != self._told_stage:
            frame.stage = self._told_stage = stage
        return frame

    def absorb(self, frame: Frame) -> None:
        """Raises ValueError if the frame does not fit those before it."""
        self.heard_at = time.monotonic()
        self.steps.theirs.extend(frame.steps)
        self.backlog -= frame.freed
        if self.backlog < BACKLOG_BYTES:
            self.allowance = BACKLOG_BYTES
        if frame.stage is not None:
            self.peer_stage = frame.stage
        if frame.header:
            self._begin(frame.header)
        if frame.chunk:
            self._extend(frame.chunk)
        if frame.closing and self._arriving:
            raise ValueError("A message was cut short")
        if frame.last and not (frame.failure or self.peer_closing):
            raise ValueError("The stream ended without closing")
        self.peer_stuck = frame.stuck
        self.peer_ready |= frame.ready
        self.peer_closing |= frame.closing
        self.peer_finished |= frame.last

    def _begin(self, header: Header) -> None:
        if header.size > MAX_MESSAGE_BYTES:
            raise ValueError(
                f"A message of {header.size:,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}"
            )
        if self._arriving:
            raise ValueError("A message was cut short")
        self._arriving = header, bytearray()

    def _extend(self, chunk: memoryview) -> None:
        if not self._arriving:
            raise ValueError("A chunk belongs to no message")
        header, payload = self._arriving
        if len(payload) + len(chunk) > header.size:
            raise ValueError(f"A message is longer than the {header.size:,} bytes announced")
        payload += chunk
        if len(payload) == header.size:
            self.inbox.append(self._arriving)
            self._arriving = None

    def _queue(self, frame: Frame) -> None:
        self._outbox.append(frame)
        self.writable.notify()

    def _owes_room(self) -> bool:
        """Less than this rides on the next frame, to spare small messages a reply each."""
        return self._freed >= BACKLOG_BYTES // 16
