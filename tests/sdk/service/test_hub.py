"""From a camera's caption to the history, the alerts and Home Assistant."""

import base64
import json
import re
import resource
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from runpy import run_path
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
import yaml

from edgecap.builtin import DEMO_CLIP
from edgecap.service import hub as hubs
from edgecap.service.addresses import Broker, Endpoint
from edgecap.service.config import CameraConfig, Config, Rule, read_config
from edgecap.service.home_assistant import Device, topic_name
from edgecap.service.hub import Hub

ROOT = Path(__file__).parents[3]
PORCH = CameraConfig("porch", "absent.mp4")  # it fails at once, and the tests speak for it


def show(hub, caption):
    hub.record(hub.cameras[caption.camera].sighting(caption))


def delivered(receiver):
    return [json.loads(request.body) for request in receiver.requests if request.status == 200]


def test_alerts_wait_out_an_outage_and_a_restart_up_to_their_age(
    captioner, tmp_path, receiver, seen, eventually, caplog
):
    rule = Rule("visitor", cooldown=0, webhook=Endpoint.parse(f"{receiver.url}/secret"))
    config = Config(history=tmp_path, cameras=(PORCH,), rules=(rule,), retry_hours=1)
    receiver.answer = lambda _: 302
    with Hub(captioner, config) as hub:
        for label, age in [("cat", 3500), ("person", 20), ("car", 10)]:
            show(hub, seen(label, text=label, at=time.time() - age))
        eventually(lambda: len(receiver.requests) > 1)
        assert "answered 302" in hub.problems()[0]
    receiver.answer = lambda _: 200
    with Hub(captioner, replace(config, retry_hours=0.5)) as hub:
        eventually(lambda: len(delivered(receiver)) == 2)
    with Hub(captioner, config) as hub:  # the car is still there
        show(hub, seen("car"))
    first, second = delivered(receiver)
    assert (first["alert"], first["text"], second["text"]) == ("visitor", "person", "car")
    assert base64.b64decode(first["picture"].partition(",")[2]) == seen().jpeg
    assert "gave up on event 1" in caplog.text and "secret" not in caplog.text
    assert all(b"secret" not in file.read_bytes() for file in tmp_path.iterdir())


def test_ntfy_gets_a_picture_or_else_the_text_while_a_webhook_hangs(
    captioner, receiver, seen, eventually
):
    release = threading.Event()

    def answer(request):
        if request.path == "/hangs":
            release.wait(120)
        return 400 if "/plain" in request.path and "filename" in request.path else 200

    receiver.answer, login = answer, receiver.url.replace("//", "//:tk_x@")
    rules = (
        Rule("a", webhook=Endpoint.parse(f"{receiver.url}/hangs")),
        Rule("Tür & co", ntfy=Endpoint.parse(f"{login}/topic?priority=4")),
        Rule("c", ntfy=Endpoint.parse(f"{receiver.url}/plain")),
    )
    with Hub(captioner, Config(cameras=(PORCH,), rules=rules)) as hub:
        show(hub, seen("dog", text="a dog\r\nX-Email: x"))
        eventually(lambda: len(receiver.requests) == 3)
        got = {urlsplit(r.path).path: r for r in receiver.requests if r.status == 200}
        release.set()
    assert got["/plain"].body == b"a dog\r\nX-Email: x"
    assert got["/topic"].body == seen().jpeg
    assert base64.b64decode(got["/topic"].headers["Authorization"][6:]) == b":tk_x"
    assert parse_qs(urlsplit(got["/topic"].path).query) == {
        "priority": ["4"],
        "title": ["Tür & co: porch"],
        "message": ["a dog\r\nX-Email: x"],
        "filename": ["event.jpg"],
    }


def test_nothing_is_announced_until_it_can_be_stored(
    captioner, tmp_path, receiver, seen, eventually, monkeypatch
):
    monkeypatch.setattr(hubs, "_RETRY", 0.05)
    rule = Rule("visitor", webhook=Endpoint.parse(receiver.url))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with Hub(captioner, Config(history=tmp_path, cameras=(PORCH,), rules=(rule,))) as hub:
        monkeypatch.setattr(hubs._logger, "disabled", True)
        monkeypatch.setattr("edgecap.service.history.keeping._logger.disabled", True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            show(hub, seen("person"))
            eventually(lambda: "are waiting" in "".join(hub.problems()))
            assert not receiver.requests and hub.cameras["porch"].latest is None
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert eventually(lambda: delivered(receiver))[0]["id"] == 1


def test_home_assistant_gets_each_entity_and_an_alert_waits_for_the_broker(
    captioner, broker, seen, eventually, monkeypatch
):
    subscribed, deliver = threading.Event(), Device.deliver

    def deliver_to_a_listener(device, *message):
        if device.problem is None:
            subscribed.wait(120)
        deliver(device, *message)

    monkeypatch.setattr(Device, "deliver", deliver_to_a_listener)
    rule = Rule("visitor", objects=("person",), mqtt="edgecap/alerts")
    address = replace(Broker.parse(broker.url), name="")
    broker.stop()
    with Hub(captioner, Config(mqtt=address, cameras=(PORCH,), rules=(rule,))) as hub:
        eventually(hub.problems)
        show(hub, seen("person"))
        eventually(lambda: len(hub.problems()) == 2)
        broker.start()
        with broker.topics() as topics:
            eventually(lambda: topics.get("edgecap/porch/person") == "ON")
            subscribed.set()
            alert = json.loads(eventually(lambda: topics.get("edgecap/alerts")))
            show(hub, seen("truck", jpeg=seen().jpeg + b"\0"))
            event = json.loads(eventually(lambda: topics.get("edgecap/porch/event")))
            show(hub, seen())
            eventually(lambda: "change" in topics["edgecap/porch/event"])
        with broker.topics() as retained:
            eventually(lambda: len(retained) == 14)
    assert alert["alert"] == "visitor" and alert["picture"].startswith("data:image/jpeg")
    configs = {t.split("/", 1)[1]: json.loads(v) for t, v in retained.items() if "/config" in t}
    assert len({config["unique_id"] for config in configs.values()}) == 7
    assert {config["device"]["identifiers"][0] for config in configs.values()} == {"edgecap_porch"}
    assert configs["sensor/edgecap_porch/config"]["unique_id"] == "edgecap_porch"
    for kind in ("person", "vehicle", "animal", "package"):
        assert (
            retained[configs[f"binary_sensor/edgecap_porch_{kind}/config"]["state_topic"]] == "OFF"
        )
    picture = retained[configs["image/edgecap_porch_picture/config"]["image_topic"]]
    assert picture.encode("latin-1") == seen().jpeg + b"\0"  # not the empty view that followed
    events = configs["event/edgecap_porch_event/config"]
    assert event["event_type"] == "vehicle" and {"vehicle", "visitor"} < {*events["event_types"]}
    assert events["state_topic"] not in retained

    manual = (ROOT / "docs" / "home-assistant.md").read_text()
    automation = yaml.safe_load(re.search(r"```yaml\n(alias:.*?)```", manual, re.S)[1])
    assert automation["triggers"][0]["entity_id"] == f"event.edgecap_porch_{events['name'].lower()}"


def test_any_name_has_a_topic_of_its_own():
    names = ["porch", "Front door", "front door", "front/+/#", "Küche", "門"]
    topics = {*map(topic_name, names)}
    assert len(topics) == 6 and all(re.fullmatch("[a-zA-Z0-9_-]+", topic) for topic in topics)


def test_the_example_file_is_sound(captioner, monkeypatch):
    for name in ("EDGECAP_TOKEN", "CAMERA_PASSWORD", "MQTT_PASSWORD", "NTFY_TOPIC"):
        monkeypatch.setenv(name, "secret")
    config = read_config(ROOT / "deploy" / "edgecap.toml")
    hub = Hub(captioner, replace(config, history=None))  # not entered, so it connects to nothing
    assert len(hub.cameras) > 1 and config.rules


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx is not on PATH")
def test_a_real_camera_through_an_outage_and_a_kill(tmp_path, receiver, eventually):
    rtsp, clip = run_path(ROOT / "benchmarks" / "rtsp.py"), tmp_path / "clip.mp4"
    encode = "-t 2 -vf fps=5,scale=320:-2 -preset ultrafast -g 5 -pix_fmt yuv420p"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-ss", "6.5", "-i", DEMO_CLIP, *encode.split(), clip], check=True
    )
    command = [sys.executable, "-m", "edgecap", "serve", "--config", tmp_path / "edgecap.toml"]
    servers = []

    def start():
        servers.append(
            subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True)
        )
        url = next(line for line in servers[-1].stderr if "Serving on" in line).split()[-1]
        client = httpx.Client(base_url=url, timeout=120, headers={"Authorization": "Bearer sesame"})
        return lambda name: client.get(f"/{name}").json()[name]

    with rtsp["RtspCamera"](clip, tmp_path) as camera:
        (tmp_path / "edgecap.toml").write_text(f"""
            history = "history"
            token = "sesame"
            threads = 1
            cameras.broken.source = "absent.mp4"
            cameras.porch = {{ source = "{camera.url}", zones = {{ all = [0, 0, 1, 1] }} }}
            alerts = [{{ name = "visitor", zone = "all", webhook = "{receiver.url}" }}]
        """)
        try:
            get = start()
            (alert,) = eventually(lambda: delivered(receiver))
            camera.kill()
            eventually(lambda: len(get("outages")) == 2)
            assert [each["state"] for each in get("cameras")] == ["failed", "reconnecting"]
            servers[0].kill()
            servers[0].wait()
            get = start()
            eventually(lambda: None in [outage["camera"] for outage in get("outages")])
            events, everything = get("events"), str([get(name) for name in ("outages", "cameras")])
        finally:
            for server in servers:
                server.kill()
            log = "".join(server.communicate()[1] for server in servers)
    (event,) = (event for event in events if event["id"] == alert["id"])
    assert (event["camera"], event["zones"], event["alerts"]) == ("porch", ["all"], ["visitor"])
    assert rtsp["PASSWORD"] not in f"{alert}{events}{everything}{log}" and "Traceback" not in log
