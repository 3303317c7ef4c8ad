"""An RTSP camera on loopback, for benchmarks and tests: MediaMTX, and a file on a loop."""

import itertools
import json
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import av

USER, PASSWORD = "viewer", "hunter2secret"


class RtspCamera:
    """Serves `video` at `url` while in a `with` block. Its `server` may be signalled or killed."""

    def __init__(self, video: Path, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url = f"rtsp://{USER}:{PASSWORD}@{self._address}/cam"
        self.sent: list[tuple[float, float]] = []  # each keyframe's time in the file, and the clock
        self._video, self._settings = video, folder / "mediamtx.yml"
        self._publishing, self._done = threading.Event(), threading.Event()
        self._publisher = threading.Thread(target=self._publish, daemon=True)
        rights = [{"action": "read"}, {"action": "publish"}]
        settings = {
            "rtspAddress": self._address,
            "rtspTransports": ["tcp"],
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "authInternalUsers": [{"user": USER, "pass": PASSWORD, "permissions": rights}],
            "paths": {"cam": {}},
        }
        self._settings.write_text(json.dumps(settings))  # JSON is YAML

    def __enter__(self) -> "RtspCamera":
        self._publisher.start()
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self.kill()
        self._publisher.join()

    def start(self) -> None:
        """Start the server, and return once it has the stream."""
        self._publishing.clear()
        self.server = subprocess.Popen(["mediamtx", self._settings], stdout=subprocess.DEVNULL)
        if not self._publishing.wait(60):
            self.kill()
            raise RuntimeError("mediamtx did not accept the stream")

    def kill(self) -> None:
        self.server.kill()
        self.server.wait()

    def _publish(self) -> None:
        while not self._done.wait(0.1):
            with suppress(av.FFmpegError):
                self._send()

    def _send(self) -> None:
        with av.open(self.url, "w", "rtsp", {"rtsp_transport": "tcp"}) as out:
            with av.open(self._video) as file:
                stream = out.add_stream_from_template(file.streams.video[0])
                length = file.streams.video[0].duration
            out.start_encoding()
            self._publishing.set()
            began = time.monotonic()
            for lap in itertools.count():
                with av.open(self._video) as file:
                    for packet in filter(lambda packet: packet.size, file.demux(video=0)):
                        position = float(packet.pts * packet.time_base)
                        packet.pts = packet.dts = packet.pts + lap * length  # no B-frames
                        due = began + float(packet.pts * packet.time_base)
                        if self._done.wait(due - time.monotonic()):
                            return
                        if packet.is_keyframe:
                            self.sent.append((position, time.monotonic()))
                        packet.stream = stream
                        out.mux(packet)
