"""Kinds of response that several routes give."""

import json
from typing import Any

from fastapi.responses import JSONResponse, Response

JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}  # for OpenAPI


class Jpeg(Response):
    def __init__(self, content: bytes, status_code: int = 200) -> None:
        super().__init__(content, status_code, media_type="image/jpeg")


class AnyText(JSONResponse):
    """JSON in ASCII, since a file's name need not be valid UTF-8."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()
