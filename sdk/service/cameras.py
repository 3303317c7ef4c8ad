"""One camera of a service: its watch, and its captions made ready for the history."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from edgecap.captioner import Captioner
from edgecap.errors import EdgecapError
from edgecap.output import fields, object_fields
from edgecap.runtime.caption import Caption
from edgecap.runtime.live.watch import Watch
from edgecap.runtime.live.worker import State, Status
from edgecap.runtime.media.pictures import to_jpeg
from edgecap.runtime.media.urls import redact
from edgecap.service.alerts import Lookout
from edgecap.service.config import CameraConfig, Rule
from edgecap.service.history.events import Entry, Fields, still
from edgecap.service.history.vectors import tower_of

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sighting:
    """An event that is yet to be stored and announced."""

    entry: Entry
    fired: list[Rule]
    arrivals: list[str]  # the families that have just come
    visits: dict[str, Any]


class Camera:
    """A failure here, at the start or later, shows in `status` and stops nothing else."""

    def __init__(self, config: CameraConfig, captioner: Captioner, lookout: Lookout) -> None:
        self.config, self.name = config, config.name
        self.latest: Fields | None = None  # the last event that was announced
        self._captioner, self._lookout = captioner, lookout
        self._watch: Watch | None = None
        self._failure: str | None = None

    def start(self, record: Callable[[Sighting], None]) -> None:
        try:
            self._watch = self._captioner.watch(
                self.config.source, wait=True, on_state=self._on_state, **self.config.options
            )
        except EdgecapError as error:
            self._fail(error)
            return
        arguments = self._watch, record
        self._thread = threading.Thread(
            None, self._follow, "edgecap-camera", arguments, daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        if self._watch:
            self._watch.close()
            self._thread.join()

    @property
    def status(self) -> Status:
        status = self._watch.status if self._watch else Status()
        if self._failure:
            status.state, status.error = "failed", self._failure
        return status

    def describe(self) -> dict[str, Any]:
        """Return the JSON form."""
        regions, status = self.config.regions, self.status
        in_view = self._watch.objects if self._watch and status.state == "live" else ()
        return {
            "name": self.name,
            "source": self._source,
            **asdict(status),
            "caption": self.latest,
            "objects": [object_fields(each) for each in in_view],
            "zones": regions.zones,
            "ignore": regions.ignore,
        }

    def jpeg(self) -> bytes | None:
        """Return the newest picture. Nothing is converted or encoded while nobody is looking."""
        pixels = self._watch.picture() if self._watch else None
        return None if pixels is None else to_jpeg(pixels)

    def sighting(self, caption: Caption) -> Sighting:
        fired, arrivals = self._lookout.see(caption)
        facts = fields(caption, self._source) | {"alerts": [rule.name for rule in fired]}
        entry = Entry(facts, still(caption.jpeg), caption.embedding, tower_of(self._captioner))
        return Sighting(entry, fired, arrivals, self._lookout.state())

    @property
    def _source(self) -> str:
        return self._watch.name if self._watch else redact(self.config.source)

    def _on_state(self, state: State) -> None:
        if state != "live":
            self._lookout.lose_sight(time.time())

    def _follow(self, watch: Watch, record: Callable[[Sighting], None]) -> None:
        try:
            for caption in watch:
                record(self.sighting(caption))
        except Exception as error:
            self._fail(error)
            watch.close()

    def _fail(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, EdgecapError) else repr(error)
        for address in filter(None, (self.config.source, self.config.detail)):
            cause = cause.replace(address, redact(address))  # a library's error may quote it
        self._failure = cause = cause.removeprefix(f"{self._source}: ")
        _logger.error("%s: %s", self.name, cause)
