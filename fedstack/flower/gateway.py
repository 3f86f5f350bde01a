"""Lets banks reach a SuperLink's Fleet API and nothing else.

The Control API, which runs code at every node, shares that port and asks for no credentials.
"""

import re
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_OF_ONE_HOP = {"host", "connection", "content-length", "content-encoding", "transfer-encoding"}
# A node sends only exit statuses.
_MAX_BYTES = 1 << 20


@contextmanager
def gateway(
    listener: socket.socket, superlink: str, key: Path, certificate: Path
) -> Iterator[None]:
    trust = ssl.create_default_context(cafile=certificate)
    client = httpx.AsyncClient(verify=trust, trust_env=False, timeout=60)

    async def forward(request: Request) -> Response:
        call = request.path_params["call"]
        if not re.fullmatch("[a-z-]+", call):
            return Response(status_code=404)
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MAX_BYTES:
                return Response(status_code=413)
        try:
            reply = await client.post(
                f"https://{superlink}/v1/fleet/{call}", content=body, headers=_kept(request.headers)
            )
        except httpx.TransportError:
            return Response(status_code=503)
        return Response(reply.content, reply.status_code, _kept(reply.headers))

    app = Starlette(routes=[Route("/v1/fleet/{call}", forward, methods=["POST"])])
    server = uvicorn.Server(
        uvicorn.Config(app, ssl_keyfile=key, ssl_certfile=certificate, ws="none", log_level="error")
    )
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    try:
        yield
    finally:
        server.should_exit = True


def _kept(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}
