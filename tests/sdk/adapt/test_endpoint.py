import base64
import io

import numpy as np
import pytest
from PIL import Image

from edgecap import EdgecapError
from edgecap.adapt import AdaptOptions
from edgecap.adapt import endpoint as module
from edgecap.adapt.endpoint import EndpointTeacher

PICTURE = np.zeros((30, 50, 3), np.uint8)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(module, "sleep", taken.append)
    return taken


def ask(url, **settings):
    return EndpointTeacher(url, AdaptOptions(teacher="llava", **settings)).caption_all([PICTURE])[0]


@pytest.mark.parametrize("path", ["", "/v1", "/v1/", "/v1/chat/completions"])
def test_the_request_carries_the_model_prompt_key_and_picture(endpoint, path):
    endpoint.script = [" A door. "]
    assert ask(endpoint.url.removesuffix("/v1") + path, prompt="Who?", api_key="k1\n") == "A door."
    ((route, headers, body),) = endpoint.requests
    assert (route, headers["Authorization"]) == ("/v1/chat/completions", "Bearer k1")
    assert (body["model"], body["messages"][0]["content"][1]["text"]) == ("llava", "Who?")
    assert Image.open(io.BytesIO(endpoint.pictures[0])).size == (50, 30)


def test_pauses_grow_unless_the_server_names_one(endpoint, pauses):
    busy = [(429, {"Retry-After": after}, "") for after in ("7", "86400", "tomorrow")]
    endpoint.script = [(503, {}, ""), *busy, "A door."]
    assert ask(endpoint.url) == "A door."
    assert pauses == [1, 7, 120, 8]


def test_a_server_that_never_answers_is_given_up(endpoint, pauses):
    endpoint.script = ["hang"] * 6
    with pytest.raises(EdgecapError, match=r"no answer in 0\.05 s.*resumes"):
        ask(endpoint.url, timeout=0.05)
    assert len(pauses) == 5


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((404, {}, '{"error":\n"model not found"}'), 'HTTP 404 {"error": "model not found"}'),
        ((200, {}, "<html>"), "chat completion"),
        ((200, {}, '{"choices": []}'), "chat completion"),
        ((200, {}, '{"choices": [{"message": {"content": 3}}]}'), "chat completion"),
    ],
)
def test_what_a_retry_cannot_mend_is_refused_at_once(endpoint, answer, cause):
    endpoint.script = [answer]
    with pytest.raises(EdgecapError, match=cause):
        ask(endpoint.url)
    assert len(endpoint.requests) == 1


def test_pictures_go_to_no_proxy_and_follow_no_redirect(endpoint, start_endpoint, monkeypatch):
    other = start_endpoint()
    monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    endpoint.script = [(307, {"Location": f"{other.url}/chat/completions"}, "")]
    with pytest.raises(EdgecapError, match="HTTP 307"):
        ask(endpoint.url)
    assert not other.requests


def test_secrets_reach_the_server_but_no_message(endpoint, caplog):
    url = endpoint.url.replace("//", "//me:hunter2@") + "?key=sesame"
    endpoint.script = [(status, {}, "hunter2 /?key=sesame sk-123") for status in (500, 401)]
    with pytest.raises(EdgecapError, match="HTTP 401") as refusal:
        ask(url, api_key="sk-123")
    route, headers, _ = endpoint.requests[0]
    assert route.endswith("?key=sesame")
    assert base64.b64decode(headers["Authorization"].split()[1]) == b"me:hunter2"
    said = str(refusal.value) + caplog.text + repr(AdaptOptions(endpoint=url, api_key="sk-123"))
    assert "HTTP 500" in said and not any(word in said for word in ("hunter2", "sesame", "sk-123"))
