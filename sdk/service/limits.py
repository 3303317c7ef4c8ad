"""How much the server takes on. A request beyond a limit is refused at once, never kept waiting."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgecap.service.errors import refuse

MAX_IMAGES = 128
MAX_PIXELS = 52_000_000  # in one picture: a 50-megapixel photo, or 8K video
MAX_PROMPT_CHARACTERS = 100_000

# Parsed, a body of tiny JSON values takes 30 times its size. A small one is not worth checking.
_UNCHECKED_BYTES, _MAX_JSON_VALUES = 2_000_000, 100_000


@dataclass(frozen=True)
class Limits:
    """For one kind of request."""

    size: int  # bytes in one body; all the bodies in hand may total twice this
    queue: int = 32  # requests arriving, waiting or being captioned
    slowest: float = 10_000  # bytes a second
    patience: float = 20  # seconds by which a body may fall behind that rate
    json: bool = False


CHAT = Limits(size=32_000_000, json=True)  # held in memory
UPLOADS = Limits(size=1_000_000_000)  # held in temporary files
SEARCHES = Limits(size=1000)  # they have no body


@dataclass
class Admission:
    """ASGI middleware that holds the requests for some paths to `limits`."""

    app: ASGIApp
    paths: Collection[str]
    limits: Limits
    _requests: int = 0
    _bytes: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") not in self.paths:
            return await self.app(scope, receive, send)
        limits = self.limits
        held = received = values = 0
        deadline: float | None = monotonic() + limits.patience

        def hold(size: int) -> None:
            nonlocal held
            if size > limits.size:
                raise HTTPException(413, f"the request is over {limits.size / 1e6:g} MB; send less")
            more = max(size - held, 0)
            if self._bytes + more > 2 * limits.size:
                raise _busy()
            self._bytes += more
            held += more

        async def receive_within_limits() -> Message:
            nonlocal received, values, deadline
            if deadline is None:  # the body is in; a streamed response listens for the hang-up
                return await receive()
            try:
                message = await asyncio.wait_for(receive(), deadline - monotonic())
            except asyncio.TimeoutError:
                raise HTTPException(408, "the request arrived too slowly; send it again") from None
            chunk = message.get("body", b"")
            received += len(chunk)
            hold(received)  # a chunked body declares no length
            if limits.json and received > _UNCHECKED_BYTES:
                values += sum(map(chunk.count, b",[{"))
                if values > _MAX_JSON_VALUES:
                    raise HTTPException(413, "the request has too many JSON values; send less")
            deadline = min(deadline + len(chunk) / limits.slowest, monotonic() + limits.patience)
            if not message.get("more_body"):
                deadline = None
            return message

        self._requests += 1
        try:
            if self._requests > limits.queue:
                raise _busy()
            hold(int(Headers(scope=scope).get("content-length", 0)))
            await self.app(scope, receive_within_limits, send)
        except HTTPException as error:
            await refuse(error.status_code, error.detail, error.headers)(scope, receive, send)
        finally:
            self._requests -= 1
            self._bytes -= held


def _busy() -> HTTPException:
    return HTTPException(503, "the server's queue is full; try again", {"Retry-After": "1"})
