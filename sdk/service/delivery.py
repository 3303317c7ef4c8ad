"""Alerts on their way. Each destination has a thread, so one that is down delays no other."""

import http.client
import json
import logging
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from urllib.error import HTTPError
from urllib.parse import urlencode

from edgecap import __version__
from edgecap.errors import EdgecapError
from edgecap.service.addresses import Endpoint
from edgecap.service.config import Rule
from edgecap.service.history import events
from edgecap.service.history.events import Fields, data_url
from edgecap.service.history.keeping import Keeper

Publish = Callable[[str, str], None]  # a topic and a payload, to the broker

_TIMEOUT = 10  # seconds without an answer
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0
_LATE = 60  # seconds; a later notification says when the event was
_NEVER = (400, 413, 415, 422)  # these statuses are about the message, and will not change

_logger = logging.getLogger(__name__)


class _RejectedError(EdgecapError):
    """The destination will never take this message."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, which succeeds and delivers nothing."""

    def redirect_request(self, *_: object) -> None:
        return None


class Courier:
    """Delivers one rule's alerts by one channel, in order, and each at least once.

    Args:
        patience: The age in seconds at which an alert is given up.
    """

    def __init__(
        self, keeper: Keeper, rule: Rule, channel: str, patience: float, publish: Publish
    ) -> None:
        self.rule, self.channel = rule, channel
        self.problem: str | None = None
        self._keeper, self._patience, self._publish = keeper, patience, publish
        self._done = 0  # the last event that is dealt with, even if the disk cannot say so
        self._bell, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="edgecap-alerts", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def ring(self) -> None:
        """Say that there may be a new alert."""
        self._bell.set()

    def stop(self, deadline: float) -> None:
        """Try what is waiting once more, until the monotonic clock reaches `deadline`."""
        self._stopping.set()
        self._bell.set()
        self._thread.join(max(deadline - time.monotonic(), 0))

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            self._bell.clear()
            last = self._stopping.is_set()
            try:
                while self._deliver_oldest():
                    pause, self.problem = _FIRST_PAUSE, None
                wait = None
            except EdgecapError as error:
                if (problem := self._about(f"{error} (trying again)")) != self.problem:
                    _logger.warning("%s", problem)
                self.problem, wait, pause = problem, pause, min(2 * pause, _LONGEST_PAUSE)
            if last:
                return
            self._bell.wait(wait)

    def _deliver_oldest(self) -> bool:
        key, ours = (self.rule.name, self.channel), "rule = ? AND channel = ?"
        with self._keeper.database.reading() as db:
            query = (
                f"SELECT id, time FROM outbox JOIN events ON id = event WHERE {ours} AND event > ?"
            )
            if not (row := db.execute(f"{query} ORDER BY event", (*key, self._done)).fetchone()):
                self.problem = None
                return False
            (event,), jpeg = events.read(db, row[:1]), events.picture(db, row[0])
        try:
            if (age := time.time() - row[1]) > self._patience:
                raise _RejectedError("it is older than retry_hours")
            self._send(event, jpeg, age)
        except _RejectedError as error:
            _logger.warning("%s", self._about(f"gave up on event {event['id']}: {error}"))
        self._done = event["id"]
        delete = f"DELETE FROM outbox WHERE {ours} AND event <= ?"
        with suppress(EdgecapError):
            self._keeper.write(lambda db: db.execute(delete, (*key, self._done)))
        return True

    def _send(self, event: Fields, jpeg: bytes | None, age: float) -> None:
        rule = self.rule
        if self.channel == "ntfy" and rule.ntfy:
            when = f" ({event['time'][:16].replace('T', ' ')})" if age > _LATE else ""
            return _notify(rule.ntfy, f"{rule.name}: {event['camera']}", event["text"] + when, jpeg)
        body = json.dumps({"alert": rule.name, **event, "picture": data_url(jpeg)})
        if self.channel == "webhook" and rule.webhook:
            _post(rule.webhook, {}, body.encode(), "application/json")
        elif rule.mqtt:
            self._publish(rule.mqtt, body)

    def _about(self, text: str) -> str:
        return f"alert {self.rule.name!r} by {self.channel}: {text}"


def _notify(topic: Endpoint, title: str, message: str, jpeg: bytes | None) -> None:
    """Publish to ntfy. Text goes in the query, which unlike a header can hold any."""
    if jpeg:
        with suppress(_RejectedError):  # a server takes no attachments until it is set up to
            query = {"title": title, "message": message, "filename": "event.jpg"}
            return _post(topic, query, jpeg, "image/jpeg")
    _post(topic, {"title": title}, message.encode(), "text/plain; charset=utf-8")


def _post(endpoint: Endpoint, query: dict[str, str], body: bytes, kind: str) -> None:
    url = endpoint.url
    if query:
        url += ("&" if "?" in url else "?") + urlencode(query, errors="replace")
    headers = {"Content-Type": kind, "User-Agent": f"edgecap/{__version__}", **endpoint.headers}
    request = urllib.request.Request(url, body, headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT).close()
    except HTTPError as error:
        error.close()
        failure = _RejectedError if error.code in _NEVER else EdgecapError
        raise failure(f"the server answered {error.code}") from error
    except OSError as error:
        raise EdgecapError(f"cannot reach the server: {getattr(error, 'reason', error)}") from error
    except (http.client.HTTPException, ValueError) as error:  # their words may quote the address
        raise EdgecapError("the server does not speak HTTP; check the address") from error
