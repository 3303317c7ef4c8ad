"""Real servers on loopback, and the requests that camera apps send them."""

import base64
import getpass
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client
from skimage import data

from edgecap import Caption, Detection
from edgecap.runtime.media.pictures import to_jpeg
from edgecap.service.app import create_app
from edgecap.service.config import Config
from edgecap.service.history import search
from edgecap.service.hub import Hub
from edgecap.service.server import create_server


@pytest.fixture(scope="session", autouse=True)
def no_text_tower():
    """Search by words alone, whatever has been pulled on this machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "text_tower_folder", lambda _: None)
        yield


def wait_until(condition):
    for _ in range(2400):
        if result := condition():
            return result
        time.sleep(0.05)
    pytest.fail("the condition never held")


class Mosquitto:
    """A broker that wants a password and forgets everything when it stops."""

    password = "p@ss/w#rd"

    def __init__(self, program, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"mqtt://pi:{quote(self.password, safe='')}@127.0.0.1:{self.port}/porch"
        passwords, config = folder / "passwords", folder / "mosquitto.conf"
        subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "pi", self.password], check=True)
        config.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\npassword_file {passwords}\n"
        )
        self._command = [program, "-c", config]

    def start(self):
        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self._process = subprocess.Popen(self._command)
        wait_until(listening)

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def topics(self):
        """Yield each topic's latest payload, kept up to date."""
        latest = {}
        client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set("pi", self.password)
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_message = lambda _c, _d, m: latest.update({m.topic: m.payload.decode("latin-1")})
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            yield latest
        finally:
            client.disconnect()
            client.loop_stop()


@pytest.fixture
def broker(tmp_path):
    if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("mosquitto is not installed")
    broker = Mosquitto(program, tmp_path)
    broker.start()
    yield broker
    broker.stop()


@pytest.fixture(scope="session")
def eventually():
    return wait_until


@pytest.fixture(scope="session")
def seen():
    """Make a live caption of some labels, each of which may be followed by @ and a zone."""
    jpeg = to_jpeg(data.chelsea()[::2, ::2, ::-1].copy())

    def caption(*labels, text="a scene", camera="porch", at=None, **more):
        parts = (label.split("@") for label in labels)
        objects = [Detection(name, 0.9, (0.2, 0.2, 0.6, 0.9), zones=tuple(z)) for name, *z in parts]
        moment = datetime.fromtimestamp(at or time.time()).astimezone()
        live = Caption(
            text, 0, 1, 0.5, objects=tuple(objects), time=moment, camera=camera, jpeg=jpeg
        )
        return replace(live, **more)

    return caption


@pytest.fixture
def receiver():
    """A web server that keeps its `requests`, and answers each with the status from `answer`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
            request.status = server.answer(request)
            server.requests.append(request)
            self.send_response(request.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answer = [], lambda _: 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def serving(captioner):
    """Run a server in a thread, and yield a client for it."""

    @contextmanager
    def serve(captioner=captioner, config=None, **options):
        hub = Hub(captioner, config or Config())
        with hub, socket.create_server(("127.0.0.1", 0)) as listener:
            server = create_server(create_app(hub, **options))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                    client.hub = hub
                    yield client
            finally:
                server.should_exit = True
                thread.join(60)

    return serve


@pytest.fixture(scope="session")
def client(serving):
    with serving() as client:
        yield client


@pytest.fixture(scope="session")
def image():
    """Turn a file, bytes or a URL into a part of a chat message."""

    def part(source):
        if not isinstance(source, str):
            data = source if isinstance(source, bytes) else source.read_bytes()
            source = "data:image/jpeg;base64," + base64.b64encode(data).decode()
        return {"type": "image_url", "image_url": {"url": source, "detail": "low"}}

    return part


@pytest.fixture(scope="session")
def ask(client):
    """Post one user message made of these parts."""

    def post(*parts, to=client, **fields):
        content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
        body = {"model": "edgecap", "messages": [{"role": "user", "content": content}], **fields}
        return to.post("/v1/chat/completions", json=body)

    return post


@pytest.fixture
def bait():
    """Yield the URL of a listener, and fail the test if anything connected to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
