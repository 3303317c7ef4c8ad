"""`edgecap serve` with real RTSP cameras: its memory, its delay, and what kills lose.

It needs mediamtx on PATH.
"""

import json
import os
import random
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import click
import httpx
import numpy as np
import psutil
from common import EDGECAP, print_table, work_option
from PIL import Image, ImageDraw
from rtsp import RtspCamera
from skimage import data

from edgecap.runtime.files import staged
from edgecap.service.history import events
from edgecap.service.history.database import Database

KEY_SECONDS = 2
FIGURE = [  # the astronaut's outline, as fractions of her photograph
    *[(0.02, 1), (0.05, 0.6), (0.2, 0.45), (0.33, 0.38), (0.29, 0.15), (0.36, 0.04), (0.48, 0.03)],
    *[(0.58, 0.13), (0.54, 0.38), (0.68, 0.55), (0.72, 0.8), (0.7, 1)],
]


@click.group(help=__doc__)
def main() -> None:
    pass


def film(path: Path, height: int, fps: int, arrival: float, length: float) -> Path:
    """Write a still view with a sensor's noise, which a person crosses from `arrival` on."""
    if path.exists():
        return path
    width, side = height * 16 // 9, height * 2 // 3
    view = np.array(Image.fromarray(data.coffee()).resize((width, height)))
    person = np.array(Image.fromarray(data.astronaut()).resize((side, side)))
    outline = Image.new("1", (side, side))  # a rectangle that comes and goes is taken for a screen
    ImageDraw.Draw(outline).polygon([(x * side, y * side) for x, y in FIGURE], fill=1)
    noises = np.random.default_rng(0).integers(-3, 4, (7, height, width, 1), np.int16)
    shown = np.array(outline)[..., None]
    settings = f"keyint={fps * KEY_SECONDS}:scenecut=0:bframes=0"
    with staged(path) as draft, av.open(draft, "w") as file:
        stream = file.add_stream("libx264", fps, {"preset": "veryfast", "x264-params": settings})
        stream.codec_context.width, stream.codec_context.height = width, height
        for number in range(round(length * fps)):
            picture = view.copy()
            if (steps := number - round(arrival * fps)) >= 0:
                left = width // 8 + steps * width // (20 * fps)
                np.copyto(picture[-side:, left : left + side], person, where=shown)
            noisy = (picture + noises[number % len(noises)]).clip(0, 255).astype(np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "rgb24")))
        file.mux(stream.encode())
    return path


@contextmanager
def webhook() -> Iterator[tuple[str, list[dict]]]:
    """Yield a URL, and the alerts that it has had, each with the clock at its `arrival`."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            size = int(self.headers["Content-Length"])
            if len(body := self.rfile.read(size)) == size:  # or the sender was killed
                alerts.append(json.loads(body) | {"arrival": time.monotonic(), "picture": None})
                self.send_response(204)
                self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", alerts
        server.shutdown()


def configure(folder: Path, model: str, sources: list[str], url: str) -> Path:
    lines = [f'model = "{model}"', 'history = "history"', "threads = 1", "port = 0"]
    lines += [
        f'cameras.camera{number}.source = "{source}"' for number, source in enumerate(sources)
    ]
    lines += ["[[alerts]]", 'name = "visitor"', 'object = "person"', "cooldown = 0"]
    (path := folder / "edgecap.toml").write_text("\n".join([*lines, f'webhook = "{url}"']))
    return path


@contextmanager
def serving(config: Path, **environment: str) -> Iterator[tuple[psutil.Process, httpx.Client]]:
    """Run the service, and end it with SIGKILL."""
    command, environment = [*EDGECAP, "serve", "--config", config], os.environ | environment
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            for line in server.stderr:
                if "Serving on" in line:
                    break
            else:
                raise click.ClickException(f"the service did not start: {line}")
            threading.Thread(target=lambda: [*map(print, server.stderr)], daemon=True).start()
            with httpx.Client(base_url=line.split()[-1], timeout=60, trust_env=False) as client:
                yield server, client
        finally:
            server.kill()


@main.command()
@click.option("--model", default="mobilenet", show_default=True)
@click.option("--count", default=8, show_default=True, help="Cameras.")
@click.option("--fps", default=10, show_default=True)
@click.option("--minutes", default=20.0, show_default=True)
@click.option("--meaning/--words", default=False, help="Whether searches use the text tower.")
@work_option
def cameras(model: str, count: int, fps: int, minutes: float, meaning: bool, work: Path) -> None:
    """Watch 720p cameras, at each of which someone arrives once a minute.

    Every 10 s it also searches, and fetches each camera's picture.
    """
    arrival, length, memory, streams = 54.6, 60, [], []  # the arrival is between two key frames
    with tempfile.TemporaryDirectory() as name, webhook() as (url, alerts), ExitStack() as stack:
        folder, hidden = Path(name), {} if meaning else {"XDG_CACHE_HOME": name}
        video = film(work / f"figure-720-{fps}.mp4", 720, fps, arrival, length)
        first = time.monotonic()
        for number in range(count):  # out of step, evenly
            time.sleep(max(first + number * length / count - time.monotonic(), 0))
            (own := folder / str(number)).mkdir()
            streams.append(stack.enter_context(RtspCamera(video, own)))
        config = configure(folder, model, [stream.url for stream in streams], url)
        with serving(config, **hidden) as (server, client):
            began, cpu = time.monotonic(), sum(server.cpu_times()[:2])
            while time.monotonic() - began < minutes * 60:
                if len(memory) % 20 == 19:
                    client.get("/events", params={"q": "a person in orange"}).raise_for_status()
                    for number in range(count):
                        client.get("/camera.jpg", params={"name": f"camera{number}"})
                memory.append(server.memory_info().rss / 1e6)
                time.sleep(0.5)
            ended = time.monotonic()
            share = (sum(server.cpu_times()[:2]) - cpu) / (ended - began)
            stored = client.get("/events", params={"limit": 1}).json()["events"][0]["id"]
            most = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            written = server.io_counters().write_bytes
            size = client.get("/status").json()["history"]["used_mb"] * 1e6
    key = arrival // KEY_SECONDS * KEY_SECONDS
    visits = [
        (f"camera{number}", clock + arrival - key)
        for number, stream in enumerate(streams)
        for position, clock in stream.sent
        if position == key and began + 10 < clock < ended - 10
    ]
    gaps = (a["arrival"] - t for camera, t in visits for a in alerts if a["camera"] == camera)
    delays = [gap for gap in gaps if 0 < gap < length / 2]
    quarters = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 4))
    late = np.percentile(delays, [50, 95, 100])
    rows = [
        ("Peak memory in each quarter", f"{quarters} MB"),
        ("The most at any moment", f"{int(most[1]) * 1024 / 1e6:.0f} MB"),
        ("Share of one core", f"{share:.0%}"),
        ("Visits, and their alerts", f"{len(visits)}, {len(delays)}"),
        ("Arrival to webhook: median, p95, worst", ", ".join(f"{s:.2f}" for s in late) + " s"),
        (
            "Kept, and written, for each event",
            f"{size / stored / 1e3:.0f}, {written / stored / 1e3:.0f} kB",
        ),
    ]
    print_table([f"{count} cameras, {model}, {minutes:g} minutes", "Result"], rows)


@main.command()
@click.option("--times", default=100, show_default=True)
def kills(times: int) -> None:
    """Kill the service at random while four cameras are busy, and check what it had announced."""
    chance, shown, lives = random.Random(0), [], []
    with tempfile.TemporaryDirectory() as name, webhook() as (url, alerts):
        folder = Path(name)
        with RtspCamera(film(folder / "visit.mp4", 180, 5, 2, 4), folder) as camera:
            config = configure(folder, "shufflenet", [camera.url] * 4, url)
            for _ in range(times):
                with serving(config) as (_, client):
                    # They share a stream, so when one has an event the others' are being stored.
                    end, fresh = time.monotonic() + 20, []
                    while len(fresh) < 1 + len(lives) % 3 and time.monotonic() < end:
                        fresh = [c["caption"] for c in client.get("/cameras").json()["cameras"]]
                        fresh = [*filter(None, fresh)]
                        time.sleep(0.01)
                    time.sleep(chance.choice([0, 0.003, 0.02, 1]) * chance.random())
                    shown += fresh
                    lives.append(len(fresh))
        with serving(config):  # for the alerts that are still waiting
            time.sleep(3)
        with closing(Database(folder / "history")) as database, database.reading() as db:
            sound = db.execute("PRAGMA integrity_check").fetchone()[0]
            kept = events.newest(db, events.Filter(), -1)

    def keys(found: list[dict]) -> set[tuple]:
        return {(event["id"], event["camera"], event["time"]) for event in found}

    announced, whole = keys(shown + alerts), keys([event for event in kept if event["picture"]])
    rows = [
        ("Restarts that opened the history", f"{len(lives)}; integrity {sound}"),
        ("Events announced, and of those lost", f"{len(announced)}, {len(announced - whole)}"),
        (
            "Alerts delivered, and of those twice",
            f"{len(keys(alerts))}, {len(alerts) - len(keys(alerts))}",
        ),
        ("Alerts never delivered", len(keys([e for e in kept if e["alerts"]]) - keys(alerts))),
    ]
    print_table([f"{times} kills", "Result"], rows)


if __name__ == "__main__":
    main()
