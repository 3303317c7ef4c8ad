import hashlib
import json
import signal
import socket
import subprocess
import sys
from urllib.parse import quote

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecap import Caption, Detection, EdgecapError
from edgecap.builtin import DEMO_CLIP
from edgecap.output import fields
from edgecap.service.addresses import Broker
from edgecap.service.mqtt import Publisher

CONFIG = "homeassistant/sensor/edgecap_porch/config"
CAPTION, AVAILABILITY = "edgecap/porch/caption", "edgecap/porch/availability"


@pytest.fixture
def watching(broker, tmp_path):
    """`edgecap watch --mqtt` on a clip that outlasts the test."""
    clip = tmp_path / "long.mp4"
    loop = ["ffmpeg", "-v", "error", "-stream_loop", "60", "-i", DEMO_CLIP, "-c", "copy", clip]
    subprocess.run(loop, check=True)
    command = [sys.executable, "-m", "edgecap", "watch", clip, "--format", "json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--mqtt", broker.url], **pipes) as process:
        yield process
        process.kill()


def test_the_command_is_discovered_and_outlives_a_restart(broker, watching, eventually):
    with broker.topics() as topics:
        eventually(lambda: CAPTION in topics and topics.get(AVAILABILITY) == "online")
        config, payload = json.loads(topics[CONFIG]), topics[CAPTION]
    assert (config["state_topic"], config["availability_topic"]) == (CAPTION, AVAILABILITY)
    state = jinja2.Template(config["value_template"]).render(value_json=json.loads(payload))
    assert state == json.loads(payload)["text"]
    assert config["json_attributes_topic"] == CAPTION
    assert isinstance(json.loads(payload)["objects"], list)

    broker.stop()
    broker.start()
    with broker.topics() as topics:
        eventually(lambda: len(topics) == 3 and topics[AVAILABILITY] == "online")
        resent = topics[CAPTION]
        eventually(lambda: topics[CAPTION] != resent)
        watching.send_signal(signal.SIGTERM)
        eventually(lambda: topics[AVAILABILITY] == "offline")
    printed, log = watching.communicate(timeout=120)
    assert json.loads(payload) in map(json.loads, printed.splitlines())
    assert "reconnecting" in log and "Traceback" not in log
    assert broker.password not in log and quote(broker.password, safe="") not in log


def test_a_killed_command_is_reported_offline(broker, watching, eventually):
    with broker.topics() as topics:
        eventually(lambda: CAPTION in topics and topics.get(AVAILABILITY) == "online")
        watching.kill()
        eventually(lambda: topics[AVAILABILITY] == "offline")


def test_a_returning_broker_gets_what_changed_meanwhile(broker, eventually):
    with Publisher(broker.url, "0") as publisher:
        broker.stop()
        for text in ("a cat", "a dog"):
            publisher.publish({"text": text})
        publisher.set_available(True)
        broker.start()
        with broker.topics() as topics:
            eventually(lambda: len(topics) == 3)
            assert (topics[CAPTION], topics[AVAILABILITY]) == ('{"text": "a dog"}', "online")


def test_a_wrong_password_or_an_absent_broker_is_an_error(broker):
    url = f"mqtt://pi:mistake@127.0.0.1:{broker.port}"
    with pytest.raises(EdgecapError, match="check the user") as wrong, Publisher(url, "0"):
        pass
    broker.stop()
    with pytest.raises(EdgecapError, match="cannot reach") as absent, Publisher(url, "0"):
        pass
    assert "mistake" not in f"{wrong.value}{absent.value}"


def test_waiting_covers_an_absent_broker_but_not_a_wrong_password(broker, caplog, eventually):
    wrong = f"mqtt://pi:mistake@127.0.0.1:{broker.port}"
    with pytest.raises(EdgecapError, match="check the user"), Publisher(wrong, "0", wait=True):
        pass
    broker.stop()
    seen = Caption("a cat", 0, 1, 0.5, objects=(Detection("cat", 0.75, (0, 0.25, 0.5, 1)),))
    with Publisher(broker.url, "0", wait=True) as publisher:
        publisher.publish(fields(seen, "0"))
        assert "trying again" in caplog.text
        broker.start()
        with broker.topics() as topics:
            eventually(lambda: len(topics) == 3)
    expected = [{"label": "cat", "score": 0.75, "box": [0, 0.25, 0.5, 1]}]
    assert json.loads(topics[CAPTION])["objects"] == expected


def test_tls_needs_a_trusted_certificate(broker, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *options], check=True)
    broker.stop()
    with (tmp_path / "mosquitto.conf").open("a") as config:
        config.write(f"keyfile {key}\ncertfile {certificate}\n")
    broker.start()
    url = broker.url.replace("mqtt:", "mqtts:")
    with pytest.raises(EdgecapError, match="certificate"), Publisher(url, "0"):
        pass
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Publisher(url, "0") as publisher:
        assert publisher.topic == CAPTION


def test_unnamed_cameras_get_lasting_names_of_their_own():
    first, again, second = (Publisher("mqtt://localhost", source).topic for source in "001")
    assert first == again != second


def test_channels_of_a_recorder_get_a_sensor_each():
    sources = (f"http://nvr/flv?password=secret&channel={channel}" for channel in "12")
    assert len({Publisher("mqtt://localhost", source).topic for source in sources}) == 2


@pytest.mark.parametrize(
    "source", ["0", "rtsp://***@door/front_door", "http://door/flv?channel=1&password=***"]
)
def test_a_sensor_keeps_the_name_that_it_was_released_with(source):
    digest = hashlib.sha256(ascii((socket.gethostname(), source)).encode()).hexdigest()
    publisher = Publisher("mqtt://localhost", source.replace("***", "me:secret"))
    assert publisher.topic == f"edgecap/camera_{digest[:6]}/caption"


@pytest.mark.parametrize(
    "url",
    [
        "pi:secret@host",
        "http://pi:secret@host",
        "mqtt://pi:secret",
        "mqtt://pi:12/secret@host",
        "mqtt://pi:12#secret@host",
        "mqtt://pi:secret@host/front/+",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(EdgecapError, match="give the broker as") as refusal:
        Broker.parse(url)
    assert "secret" not in str(refusal.value)


@given(st.text())
def test_any_password_survives_the_url(password):
    broker = Broker.parse(f"mqtts://pi:{quote(password, safe='')}@[::1]/porch")
    assert broker == Broker("::1", 8883, True, "porch", "pi", password)
