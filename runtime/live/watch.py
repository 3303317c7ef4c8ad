"""A camera that edgecap opens itself."""

from dataclasses import replace

from edgecap.builtin import StrPath
from edgecap.runtime.arrays import Pixels
from edgecap.runtime.events.following import Setup
from edgecap.runtime.live.cameras import find_camera
from edgecap.runtime.live.capture import Capture
from edgecap.runtime.live.detail import DetailStream
from edgecap.runtime.live.stream import Live
from edgecap.runtime.live.worker import OnCaption, OnState, Worker
from edgecap.runtime.media.pictures import preview


class Watch(Live):
    """Captions a camera, a stream, or a file at its own pace."""

    def __init__(
        self,
        setup: Setup,
        source: int | StrPath,
        wait: bool,
        fps: float | None,
        on_caption: OnCaption | None,
        on_state: OnState | None,
        detail: str | None,
    ) -> None:
        self.name, connect = find_camera(source, fps)  # the source, without its password
        large = None if detail is None else DetailStream(detail)
        worker = Worker(replace(setup, camera=setup.camera or self.name), on_caption, on_state)
        self._capture = Capture(self.name, connect, worker, wait, large)
        super().__init__(worker, self._capture.close)
        # Callbacks are a use of it, so then it lasts even if the app keeps no reference.
        self._capture.start(keep=self if on_caption or on_state else None)

    def picture(self, width: int = 640) -> Pixels | None:
        """Return the newest picture as upright BGR at most `width` wide, for a preview."""
        newest = self._capture.newest
        return None if newest is None else preview(newest, width)
