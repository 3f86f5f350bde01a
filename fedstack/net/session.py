"""All of a role's links under one lock: pumps their frames, and decides who failed first."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import msgspec

from fedstack.errors import FedstackError, PeerError, ProtocolError
from fedstack.net.failures import Cause, Failure, explain
from fedstack.net.frames import Frame, pack, unpack
from fedstack.net.link import Link
from fedstack.settings.job import AGGREGATOR

HEARTBEAT_SECONDS = 0.25
# The longest that a failing role stays to see its notices delivered.
LINGER_SECONDS = 2.0
_STUCK_SECONDS = 1.0
# The rest of the time-out is for noticing the silence and telling the others.
_SILENT_SHARE = 0.8
_UNREACHABLE: set[Cause] = {"silent", "absent", "certificate", "version"}


class Session:
    def __init__(self, me: str, roles: Sequence[str], timeout: float) -> None:
        self.me = me
        self.roles = list(roles)
        self.peers = [role for role in roles if role != me]
        self.links: dict[str, Link] = {}
        self.stage = ""
        self.failure: Failure | None = None
        self.error: FedstackError | None = None
        self.stopped = False
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        # The watch has its own condition, so that messages do not wake it.
        self._alarm = threading.Condition(self.lock)
        self._silence = timeout * _SILENT_SHARE
        self._waiting_since: float | None = None
        self._linger_until = 0.0
        self._ticked_at = math.inf
        self._woke_at = -math.inf

    def attach(self, peer: str) -> Link | None:
        """None if `peer` has a link already."""
        with self.lock:
            if peer in self.links or self.stopped:
                return None
            link = self.links[peer] = Link(peer, threading.Condition(self.lock))
            if self.failure:
                self._tell(link, self.failure)
            self.changed.notify_all()
            return link

    def outgoing(self, link: Link) -> Iterator[bytes]:
        """The frames to write, with a heartbeat whenever there is nothing to say."""
        while True:
            with self.lock:
                link.writable.wait_for(
                    lambda: link.ended or link.has_news(self.stage), HEARTBEAT_SECONDS
                )
                if link.ended:
                    return
                frame = link.next_frame(self.stage, self._is_stuck())
            yield pack(frame)
            if frame.last:
                return

    def incoming(self, link: Link, raw: bytes) -> None:
        with self.lock:
            if link.peer_finished:
                return
            try:
                frame = unpack(raw, Frame)
                failure = frame.failure
                if failure and not {failure.role, failure.witness} <= set(self.roles):
                    raise ValueError("A failure notice names a role that is not in the job")
                link.absorb(frame)
            except ValueError as error:
                link.peer_finished = True
                self.refuse(link.peer, str(error))
                return
            if frame.chunk and self._waiting_since is not None:
                self._waiting_since = time.monotonic()
            self.compare_steps(link)
            # The aggregator passes on a mismatch without its labels. A bank's notice has them.
            if failure and not (link.peer == AGGREGATOR and failure.cause == "out_of_step"):
                self.fail(failure)
            if link.inbox or not frame.chunk or frame.freed:
                self.changed.notify_all()

    def detach(self, link: Link) -> None:
        """The stream has ended, for whatever reason."""
        with self.lock:
            link.ended = True
            link.writable.notify()
            self.changed.notify_all()
            if link.peer_finished:
                return
            now = time.monotonic()
            if self._was_frozen(now) or now - self._woke_at < LINGER_SECONDS:
                # The peer gave up on us, and its notice was lost with the connection.
                self.fail(Failure("silent", self.me, self.stage, link.peer))
            else:
                self.fail(self.blame(link.peer, "lost"))

    def compare_steps(self, link: Link) -> None:
        if mismatch := link.steps.compare():
            self.fail(Failure("out_of_step", link.peer, self.stage, self.me, mismatch))

    def blame(self, peer: str, cause: Cause) -> Failure:
        link = self.links.get(peer)
        return Failure(cause, peer, link.peer_stage if link else "", self.me)

    def refuse(self, peer: str, problem: str) -> None:
        error = ProtocolError(f"{peer} sent a malformed or oversized frame. {problem}.")
        self.fail(self.blame(peer, "malformed"), error)

    def fail(self, failure: Failure, error: FedstackError | None = None) -> None:
        """Keeps the first failure and passes it on, so that nobody blames us for leaving."""
        with self.lock:
            if self.failure or self.stopped:
                return
            self.failure, self.error = failure, error or explain(failure)
            self._linger_until = time.monotonic() + LINGER_SECONDS
            for link in self.links.values():
                self._tell(link, failure)
            self.changed.notify_all()
            self._alarm.notify_all()

    def wait(self, ready: Callable[[], object]) -> None:
        """Waits, with the lock held, until `ready()`. Raises if a failure comes first."""
        self._waiting_since = time.monotonic()
        try:
            while not ready():
                self.check()
                self.changed.wait(HEARTBEAT_SECONDS)
        finally:
            self._waiting_since = None

    def check(self) -> None:
        if self.error:
            raise self.error
        if self.stopped:
            raise RuntimeError("The network is closed.")

    def all_stuck(self) -> bool:
        links = self.links.values()
        return self._is_stuck() and all(link.peer_stuck or link.peer_closing for link in links)

    def linger(self) -> None:
        """Waits until the peers have our notice: each answers with its own, and the link ends."""
        with self.lock:
            peers, seconds = set(self.links), LINGER_SECONDS
            if self.failure:
                # Peers that connect only now are told too.
                peers, seconds = set(self.peers), self._linger_until - time.monotonic()
                if self.failure.cause in _UNREACHABLE:
                    peers.discard(self.failure.role)
            self.changed.wait_for(
                lambda: all(peer in self.links and self.links[peer].ended for peer in peers),
                seconds,
            )

    def stop(self) -> None:
        with self.lock:
            self.stopped = True
            self.changed.notify_all()
            self._alarm.notify_all()

    def watch(self) -> None:
        """Looks out for silent peers. Returns once there is a failure, or the session stops."""
        with self.lock:
            while not (self.failure or self.stopped):
                now = time.monotonic()
                if self._was_frozen(now):
                    # What the peers sent meanwhile is still unread, so their silence means nothing.
                    self._woke_at = now
                self._ticked_at = now
                self._find_silent(now)
                if not self.failure:
                    self._alarm.wait(min(HEARTBEAT_SECONDS, self._silence / 8))

    def _find_silent(self, now: float) -> None:
        live = [link for link in self.links.values() if not link.peer_finished]
        quiet = {link.peer: now - max(link.heard_at, self._woke_at) for link in live}
        if not quiet or max(quiet.values()) < self._silence:
            return
        if len(quiet) > 1 and min(quiet.values()) > self._silence / 2:
            peers = " and ".join(quiet)
            failure = Failure("silent", self.me, self.stage, live[0].peer)
            text = f"{self.me} was cut off at stage {self.stage!r}: {peers} all stopped answering."
            self.fail(failure, PeerError(self.me, text))
        else:
            self.fail(self.blame(max(quiet, key=quiet.__getitem__), "silent"))

    def _was_frozen(self, now: float) -> bool:
        return now - self._ticked_at > self._silence / 2

    def _is_stuck(self) -> bool:
        since = self._waiting_since
        return since is not None and time.monotonic() - since > _STUCK_SECONDS

    def _tell(self, link: Link, failure: Failure) -> None:
        if link.peer == AGGREGATOR:
            failure = msgspec.structs.replace(failure, mismatch=None)
        link.finish(failure)
