"""gRPC streams with mutual TLS, one for each pair of roles. The only module that imports gRPC."""

import itertools
import queue
import re
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc

from fedstack.errors import FedstackError, InputError, ProtocolError
from fedstack.net.failures import Failure, explain
from fedstack.net.frames import MAX_FRAME_BYTES, Hello, pack, unpack
from fedstack.net.identity import TLS_NAME, Identity, fingerprint
from fedstack.net.link import Link
from fedstack.net.messages import PROTOCOL_VERSION
from fedstack.net.session import LINGER_SECONDS, Session

_SERVICE, _METHOD = "fedstack.Mesh", "Link"
PATH = f"/{_SERVICE}/{_METHOD}"

_OPTIONS: list[tuple[str, int | str]] = [
    # Beyond this gRPC ends the stream unread. Up to it, we can tell the user why we refuse.
    ("grpc.max_receive_message_length", 16 * MAX_FRAME_BYTES),
    # Enough in flight for 400 MB/s at a 40 ms round trip, without waiting for gRPC to probe.
    ("grpc.http2.lookahead_bytes", 2**24),
]
_SERVER_OPTIONS = [*_OPTIONS, ("grpc.so_reuseport", 0)]
CHANNEL_OPTIONS = [
    *_OPTIONS,
    ("grpc.ssl_target_name_override", TLS_NAME),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    # A shared pool would make a new channel inherit the back-off of the last attempt.
    ("grpc.use_local_subchannel_pool", 1),
]
# A peer that is up may have started just after one failed call, but not after several in a row.
_REFUSALS = 4
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+):([0-9]{1,5})")


def check_address(address: str, role: str, lowest_port: int = 1) -> None:
    match = _ADDRESS.fullmatch(address)
    # gRPC would read unix:123 as a socket file.
    if not match or not lowest_port <= int(match[2]) < 2**16 or match[1].startswith("unix"):
        raise InputError(f"The address of {role} must be host:port, not {address!r}.")


def spawn(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, name="fedstack-net", daemon=True).start()


def _shown_at(address: str) -> str | None:
    """The fingerprint of the certificate at `address`, only to explain a failure.

    gRPC reports a refused certificate as a closed socket, like a peer that is not up yet.
    """
    host, _, port = address.rpartition(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection((host.strip("[]"), int(port)), timeout=5) as plain,
            context.wrap_socket(plain, server_hostname=TLS_NAME) as secured,
        ):
            shown = secured.getpeercert(binary_form=True) or b""
        return fingerprint(ssl.DER_cert_to_PEM_cert(shown).encode())
    except (OSError, UnicodeError, InputError):
        return None


class _DaemonPool(ThreadPoolExecutor):
    """Python joins an ordinary pool at exit, so an open stream would keep the process alive."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        spawn(lambda: future.set_result(fn(*args, **kwargs)))
        return future


class Transport:
    def __init__(
        self, session: Session, identity: Identity, certificates: Mapping[str, bytes]
    ) -> None:
        self._session = session
        self._identity = identity
        self._certificates = {peer: certificates[peer] for peer in session.peers}
        self._roles = {fingerprint(pem): peer for peer, pem in self._certificates.items()}
        self._hello = Hello(PROTOCOL_VERSION)
        self._channels: dict[str, grpc.Channel] = {}
        self._server: grpc.Server | None = None
        self._attempts: dict[str, str] = {}
        self._refusals: Counter[str] = Counter()

    @property
    def listening(self) -> bool:
        return self._server is not None

    def listen(self, address: str) -> int:
        check_address(address, self._session.me, lowest_port=0)
        handler = grpc.method_handlers_generic_handler(
            _SERVICE, {_METHOD: grpc.stream_stream_rpc_method_handler(self._serve)}
        )
        server = grpc.server(_DaemonPool(), [handler], options=_SERVER_OPTIONS)
        credentials = grpc.ssl_server_credentials(
            [(self._identity.key_pem, self._identity.certificate_pem)],
            root_certificates=b"\n".join(self._certificates.values()),
            require_client_auth=True,
        )
        try:
            port = server.add_secure_port(address, credentials)
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {address}: the port is in use or not allowed, or this host "
                "does not have that address."
            ) from None
        server.start()
        self._server = server
        return port

    def dial(self, peer: str, address: str) -> None:
        """Keeps trying in the background, since roles start in any order."""
        self._attempts[peer] = f"Nothing answered at {address}."
        spawn(self._dial, peer, address)

    def advice(self, peer: str) -> str:
        """What to check when there is no link to `peer`."""
        # gRPC does not tell a server about failed handshakes.
        attempt = self._attempts.get(peer, f"{peer} never dialled, or TLS failed.")
        return f"{attempt} {self._pins(peer)}"

    def stop(self, grace: float) -> None:
        """Call after the session has stopped, so that no new channel opens."""
        for channel in list(self._channels.values()):
            channel.close()
        if self._server:
            self._server.stop(grace).wait(grace + LINGER_SECONDS)

    def _serve(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        # The certificate alone says who is calling.
        shown = next(iter(context.auth_context().get("x509_pem_cert", ())), None)
        peer = self._roles.get(fingerprint(shown)) if isinstance(shown, bytes) else None
        if peer is None:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "certificate not pinned")
        hello = next(requests, None)
        if hello is None or peer in self._session.links:
            context.abort(grpc.StatusCode.ALREADY_EXISTS, "already connected")
        if not self._greet(peer, hello):
            yield pack(self._hello)
            return
        link = self._session.attach(peer)
        if link is None:
            context.abort(grpc.StatusCode.UNAVAILABLE, "stopping, or connected meanwhile")
        heard_all, call_ended = threading.Event(), threading.Event()
        if not context.add_callback(call_ended.set):
            call_ended.set()

        def read() -> None:
            self._read(link, requests)
            heard_all.set()
            if link.peer_finished:
                # Only the peer's half has ended, and our last frame may be yet to go.
                call_ended.wait()
            self._session.detach(link)

        spawn(read)
        yield pack(self._hello)
        yield from self._session.outgoing(link)
        # Returning ends the call both ways, and the peer's last frame may be yet to come.
        heard_all.wait()

    def _dial(self, peer: str, address: str) -> None:
        credentials = grpc.ssl_channel_credentials(
            self._certificates[peer], self._identity.key_pem, self._identity.certificate_pem
        )
        for attempt in itertools.count(1):
            with self._session.lock:
                if self._session.stopped:
                    return
                # A new channel each time also looks the name up again, as containers need.
                channel = grpc.secure_channel(f"dns:///{address}", credentials, CHANNEL_OPTIONS)
                self._channels[peer] = channel
            try:
                with channel:
                    self._call(peer, channel)
                return
            except grpc.RpcError as error:
                if self._is_final(peer, address, error):
                    return
            except ValueError:
                # gRPC's way of saying that `stop` closed the channel before the call began.
                if not self._session.stopped:
                    raise
            time.sleep(min(0.05 * attempt, 0.5))

    def _call(self, peer: str, channel: grpc.Channel) -> None:
        accepted: queue.SimpleQueue[Link | None] = queue.SimpleQueue()

        def requests() -> Iterator[bytes]:
            yield pack(self._hello)
            if link := accepted.get():
                yield from self._session.outgoing(link)

        link = None
        try:
            method: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(PATH)
            responses = method(requests())
            if self._greet(peer, next(responses, b"")):
                link = self._session.attach(peer)
        finally:
            accepted.put(link)
        if link:
            self._read(link, responses)
            self._session.detach(link)

    def _read(self, link: Link, frames: Iterator[bytes]) -> None:
        try:
            for raw in frames:
                self._session.incoming(link, raw)
        except grpc.RpcError:
            pass
        except MemoryError:
            session = self._session
            error = FedstackError(f"{session.me} has no memory for a message from {link.peer}.")
            session.fail(Failure("failed", session.me, session.stage, session.me), error)

    def _greet(self, peer: str, raw: bytes) -> bool:
        session = self._session
        try:
            version = unpack(raw, Hello).version
        except ValueError as problem:
            session.refuse(peer, str(problem))
            return False
        if version != self._hello.version:
            error = ProtocolError(
                f"{peer} speaks protocol version {version}, but {session.me} speaks version "
                f"{self._hello.version}. Install the same release of fedstack at every role."
            )
            session.fail(session.blame(peer, "version"), error)
        return version == self._hello.version

    def _is_final(self, peer: str, address: str, error: grpc.RpcError) -> bool:
        """Fails the session if trying again cannot help."""
        session = self._session
        if error.code() == grpc.StatusCode.ALREADY_EXISTS:
            text = f"{peer} at {address} already has a link to {session.me}. Is it running twice?"
            session.fail(session.blame(peer, "absent"), InputError(text))
            return True
        self._attempts[peer] = f"The last try at {address} gave: {error.details()}."
        shown = None if session.stopped else _shown_at(address)
        self._refusals[peer] = self._refusals[peer] + 1 if shown else 0
        if shown and self._roles.get(shown) != peer:
            problem = f"{address} shows the certificate {shown}."
        elif self._refusals[peer] >= _REFUSALS:
            problem = f"{peer} is at {address}, but refuses this role's certificate."
        else:
            return False
        failure = session.blame(peer, "certificate")
        session.fail(failure, explain(failure, f"{problem} {self._pins(peer)}"))
        return True

    def _pins(self, peer: str) -> str:
        return (
            f"This role holds the certificate {fingerprint(self._identity.certificate_pem)} "
            f"and pins {fingerprint(self._certificates[peer])} for {peer}."
        )
