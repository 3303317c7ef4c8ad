"""A teacher behind an OpenAI-compatible endpoint, such as Ollama's or llama.cpp's."""

import base64
import io
import logging
from collections.abc import Sequence
from time import sleep

import httpx
from PIL import Image

from edgecap.adapt.options import AdaptOptions
from edgecap.errors import EdgecapError
from edgecap.runtime.arrays import Pixels

logger = logging.getLogger(__name__)

_PAUSES = (1, 2, 4, 8, 16)  # seconds before each further try, unless the server names its own
_LONGEST_PAUSE = 120
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
_MAX_TOKENS = 256


class EndpointTeacher:
    """Sends each picture to the one address that the user gave: no proxy, and no redirect."""

    batch = 1

    def __init__(self, endpoint: str, options: AdaptOptions) -> None:
        self._options = options
        try:
            url = httpx.URL(endpoint)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise EdgecapError("the endpoint must be a URL such as http://localhost:11434/v1")
        base = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._url = url.copy_with(path=f"{base}/chat/completions")
        self._name = str(self._url.copy_with(userinfo=b"", query=None))  # either may be a secret
        self._key = (options.api_key or "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise EdgecapError("the API key holds characters that no key has; copy it again")

    def caption_all(self, pictures: Sequence[Pixels]) -> list[str]:
        """Return a reply for each picture."""
        return [self._caption(picture) for picture in pictures]

    def _caption(self, picture: Pixels) -> str:
        jpeg = io.BytesIO()
        Image.fromarray(picture).save(jpeg, "JPEG", quality=90)
        image = {"url": "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()}
        content = [
            {"type": "image_url", "image_url": image},
            {"type": "text", "text": self._options.prompt},
        ]
        response = self._post(
            {
                "model": self._options.teacher,
                "messages": [{"role": "user", "content": content}],
                "temperature": 0,
                "max_tokens": _MAX_TOKENS,
            }
        )
        try:
            reply: str = (response.json()["choices"][0]["message"].get("content") or "").strip()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise EdgecapError(
                f"{self._name} did not answer with a chat completion; check the URL"
            ) from error
        return reply

    def _post(self, body: dict[str, object]) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        pauses = iter(_PAUSES)
        while True:
            asked = ""
            try:
                response = httpx.post(
                    self._url,
                    json=body,
                    headers=headers,
                    timeout=self._options.timeout,
                    trust_env=False,
                )
            except httpx.TimeoutException:
                cause = f"no answer in {self._options.timeout:g} s (see --timeout)"
            except httpx.HTTPError as error:
                cause = str(error) or type(error).__name__
            else:
                if response.is_success:
                    return response
                cause = f"HTTP {response.status_code} {self._excerpt(response.text)}".strip()
                if response.status_code not in _WORTH_RETRYING:
                    raise EdgecapError(f"{self._name}: {cause}; check the URL, model and API key")
                asked = response.headers.get("Retry-After", "")
            if (pause := next(pauses, None)) is None:
                raise EdgecapError(f"{self._name}: {cause}; the same command resumes")
            pause = min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause
            logger.warning("%s: %s; trying again in %d s", self._name, cause, pause)
            sleep(pause)

    def _excerpt(self, text: str) -> str:
        """Return the start of the server's explanation, on one line and without our secrets."""
        for secret in filter(None, (self._key, self._url.password, self._url.query.decode())):
            text = text.replace(secret, "***")
        return "".join(filter(str.isprintable, " ".join(text.split())))[:200]
