"""Captions for an uploaded video or photo."""

import asyncio
import json
import logging
import os
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Request, Response, UploadFile
from fastapi.responses import StreamingResponse

from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError
from edgecap.output import fields
from edgecap.runtime.caption import PARTIAL_WARNING
from edgecap.runtime.media.containers import Upload
from edgecap.service.errors import refusal_body
from edgecap.service.history.events import data_url, still
from edgecap.service.limits import MAX_PIXELS

T = TypeVar("T")

PATHS = ("/caption", "/timeline")

_IN_MEMORY = 2**20  # bytes; a larger body goes to a nameless temporary file
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}
_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {"schema": _FORM},
        },
    }
}
_LINES = "application/x-ndjson"
_STILL = 640  # pixels wide
_PROGRESS_SECONDS = 0.5


class _Warnings(logging.Handler):
    """Within `with`, passes on what edgecap warns of on this thread."""

    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        super().__init__(logging.WARNING)
        self._send, self._thread = send, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self._send({"warning": record.getMessage()})

    def __enter__(self) -> None:
        logging.getLogger("edgecap").addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger("edgecap").removeHandler(self)


@asynccontextmanager
async def _stored(request: Request) -> AsyncIterator[Upload]:
    """Yield a form's file, or else the whole body."""
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        async with request.form(max_files=1, max_fields=8) as form:
            part = next((value for value in form.values() if not isinstance(value, str)), None)
            if part is None:
                raise EdgecapError("the form has no file; send one, as in curl -F file=@clip.mp4")
            yield Upload(part.filename or "upload", part.file)
    else:
        file: IO[bytes]
        with SpooledTemporaryFile(_IN_MEMORY) as file:
            spool = UploadFile(file)  # type: ignore[arg-type]  # it writes to disk in a thread
            async for chunk in request.stream():
                await spool.write(chunk)
            await spool.seek(0)  # this writes the last bytes, for which there may be no room
            yield Upload("upload", file)


@dataclass
class _Reading:
    """An upload, and the job that reads it in another thread."""

    upload: Upload
    job: asyncio.Future[Any] | None = None

    def start(self, workers: Executor, read: Callable[[], T]) -> asyncio.Future[T]:
        """Return the job. Never await it directly: cancelling it would not stop its thread."""
        job = self.job = asyncio.wrap_future(workers.submit(read))
        return job

    async def stop(self) -> None:
        """End a job that nobody awaits. Closing its file would raise inside FFmpeg's callback."""
        if self.job:
            if not self.job.done():
                self.upload.file.truncate(0)
            await asyncio.gather(self.job, return_exceptions=True)


async def _receive(request: Request) -> AsyncIterator[_Reading]:
    """Keep the upload until the response has been sent, or its client has hung up."""
    try:
        async with _stored(request) as upload:
            reading = _Reading(upload)
            try:
                yield reading
            finally:
                await reading.stop()
    except OSError as error:
        remedy = "free some space there, or point its TMPDIR at a larger disk"
        message = f"the server cannot store the upload ({error.strerror}); {remedy}"
        raise HTTPException(503, message) from error


def upload_routes(captioner: Captioner, most: int) -> APIRouter:
    """Return the routes, which read up to `most` files at once, within the decoders' memory."""
    router, workers = APIRouter(), ThreadPoolExecutor(most)

    @router.post("/caption", openapi_extra=_BODY)
    async def caption(reading: Annotated[_Reading, Depends(_receive)]) -> dict[str, Any]:
        """Describe a video or photo, as `edgecap caption --format json` does."""
        upload = reading.upload
        job = reading.start(workers, lambda: captioner.caption(upload, max_pixels=MAX_PIXELS))
        await asyncio.wait([job])
        return fields(job.result(), upload.name)

    @router.post(
        "/timeline",
        openapi_extra=_BODY,
        response_class=Response,
        responses={200: {"content": {_LINES: {}}}},
    )
    async def timeline(
        reading: Annotated[_Reading, Depends(_receive)], verbose: bool = False
    ) -> Response:
        """Send each event as it is found, one JSON object a line. A refusal may be the last.

        With `verbose` each has its `picture`, and there are also lines that hold only a `warning`,
        the `progress` from 0 to 1, or at the very end `done`.
        """
        loop, upload = asyncio.get_running_loop(), reading.upload
        found: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        size = upload.file.seek(0, os.SEEK_END)
        upload.file.seek(0)

        def send(line: dict[str, Any]) -> None:
            loop.call_soon_threadsafe(found.put_nowait, line)

        def find() -> None:
            with _Warnings(send) if verbose else nullcontext():
                for event in captioner.timeline(upload, max_pixels=MAX_PIXELS):
                    more = {"picture": data_url(still(event.jpeg, _STILL))} if verbose else {}
                    send(fields(event, upload.name) | more)
                    if verbose and event.partial:
                        send({"warning": PARTIAL_WARNING})

        async def report_progress() -> None:
            while verbose:  # events may be an hour apart, so it goes by the bytes that were read
                await asyncio.sleep(_PROGRESS_SECONDS)
                found.put_nowait({"progress": round(upload.file.tell() / (size or 1), 3)})

        async def lines() -> AsyncIterator[str]:
            job, progress = reading.start(workers, find), loop.create_task(report_progress())
            job.add_done_callback(lambda _: found.put_nowait(None))
            try:
                while line := await found.get():
                    yield json.dumps(line) + "\n"
                job.result()
                if verbose:
                    yield json.dumps({"done": True}) + "\n"
            except EdgecapError as error:
                yield json.dumps(refusal_body(str(error))) + "\n"
            finally:
                progress.cancel()

        return StreamingResponse(lines(), media_type=_LINES)

    return router
