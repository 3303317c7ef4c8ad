import base64
import os
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecap import EdgecapError
from edgecap.service.config import read_config
from edgecap.service.settings import Table

CAMERA = """
[cameras.porch]
source = "rtsp://me:hunter2@192.168.1.20/stream1"
ignore = [[0, 0, 1, 0.2]]
zones = { step = [0.1, 0.5, 0.6, 1] }
"""
RULE = CAMERA + '[[alerts]]\nname = "visitor"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "edgecap.toml").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "edgecap.toml")

    return read


def test_a_whole_file_is_read_with_paths_beside_it(read, tmp_path):
    (tmp_path / "clip.mp4").touch()
    config = read(
        f'model = "shufflenet"\nthreads = 2\nhistory = "history"\nmqtt = "mqtt://broker"\n{RULE}'
        'zone = "step"\nobject = ["person", "dog"]\nhours = "22:00-6:30"\ncooldown = 0\n'
        'webhook = "http://me:p%40ss@host/a?b=é"\nmqtt = true\n'
        '[cameras."Back door"]\nsource = "clip.mp4"\n[cameras.usb]\nsource = 0'
    )
    assert config.model == {"model": "shufflenet", "threads": 2}
    assert config.history == tmp_path / "history"
    porch, back, usb = config.cameras
    assert porch.options["zones"] == {"step": ((0.1, 0.5), (0.6, 0.5), (0.6, 1), (0.1, 1))}
    assert (back.name, back.source, usb.source) == ("Back door", str(tmp_path / "clip.mp4"), "0")
    (rule,) = config.rules
    assert (rule.objects, rule.hours, rule.cooldown) == (("person", "dog"), (1320, 390), 0)
    assert (rule.channels, rule.webhook.url) == (("webhook", "mqtt"), "http://host/a?b=%C3%A9")
    assert base64.b64decode(rule.webhook.headers["Authorization"][6:]) == b"me:p@ss"
    assert "hunter2" not in repr(config)


def test_a_file_from_notepad_is_the_same(read):
    assert read(RULE.replace("\n", "\r\n"), "utf-8-sig") == read(RULE)
    with pytest.raises(EdgecapError, match="UTF-8"):
        read(RULE, "utf-16")


def test_an_accent_may_be_spelt_either_way(read):
    text = RULE.replace("porch", '"K\u00fcche"') + 'camera = "Ku\u0308che"'
    assert read(text).rules[0].covers("K\u00fcche")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('histroy = "h"', "histroy: there is no such key; did you mean 'history'"),
        ('model = "mobilnet"', "model: .* did you mean 'mobilenet'"),
        ('keep_days = "30"', "keep_days: it must be a number"),
        ("keep_mb = nan", "keep_mb: it must be a number"),
        ("port = true", "port: it must be a number"),
        ('token = "${EDGECAP_UNSET}"', "token: set the environment variable EDGECAP_UNSET"),
        ('mqtt = "mqtt://me:hunter2"', "mqtt: give the broker as"),
        ('[camera.porch]\nsource = "0"', "camera: .* did you mean 'cameras'"),
        ('[cameras]\nporch = "rtsp://me:hunter2@host"', "cameras.porch must be a table"),
        ("[cameras.porch]", "cameras.porch.source: it is missing"),
        ('[cameras."a\\nb"]\nsource = 0', "printable"),
        (CAMERA + 'sorce = "x"', "cameras.porch.sorce: .* did you mean 'source'"),
        (CAMERA + 'history = "h"', "cameras.porch.history: move it to the top"),
        (CAMERA.replace("0.6, 1", "600, 1"), "cameras.porch.zones.step must be in fractions"),
        (CAMERA.replace("[[0, 0, 1, 0.2]]", "[0, 0, 1, 0.2]"), "cameras.porch.ignore: "),
        (CAMERA.replace('1"', "1"), "not valid TOML.*line 3"),
        ('[alerts]\nname = "a"', "double brackets"),
        ("[[alerts]]", r"alerts\[1\].name: it is missing"),
        (RULE + 'camera = "proch"', r"alerts\[1\].camera: .* did you mean 'porch'"),
        (RULE + 'zone = "steps"', "did you mean 'step'"),
        (RULE + 'hours = "22-6"', "hours: give two different times"),
        (RULE + 'webhook = "me:hunter2@host/hook"', "webhook: give it as"),
        (RULE + 'ntfy = "https://me:hunter2/@host"', "ntfy: give it as"),
        (RULE + "mqtt = true", "name the broker"),
        (RULE + "threshold = 2", "with a phrase"),
        (RULE + '[[alerts]]\nname = "visitor"', r"alerts\[2\].name: another rule"),
    ],
)
def test_a_mistake_is_named_by_its_key_and_quotes_no_secret(read, text, complaint):
    with pytest.raises(EdgecapError, match=f"edgecap.toml: .*{complaint}") as refusal:
        read(text)
    assert "hunter2" not in str(refusal.value)


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1))
def test_any_password_from_the_environment_survives_a_url(password):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SECRET", password)
        url = urlsplit(Table({"source": "rtsp://me:${SECRET}@door/main"}).text("source"))
    assert (unquote(url.password), url.hostname, url.path) == (password, "door", "/main")


def test_reading_needs_no_extra():
    code = "import sys, edgecap.service.config; assert not {'fastapi', 'paho'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)
