import pytest

PRIVATE = [
    ("GET", "/v1/models"),
    ("GET", "/camera"),
    ("GET", "/camera.jpg"),
    ("GET", "/cameras"),
    ("GET", "/events"),
    ("GET", "/events/{id}.jpg"),
    ("GET", "/outages"),
    ("GET", "/status"),
    ("POST", "/v1/chat/completions"),
    ("POST", "/caption"),
    ("POST", "/timeline"),
]


def test_the_list_of_private_routes_is_whole(client):
    assert set(client.get("/openapi.json").json()["paths"]) == {path for _, path in PRIVATE}


def test_a_token_guards_every_route(serving):
    with serving(token="sesame") as client:
        for method, path in PRIVATE:
            for offer in (b"", b"Bearer", b"Bearer sesam", b"Basic sesame", b"Bearer s\xe9same"):
                response = client.request(method, path, headers={b"Authorization": offer})
                assert response.status_code == 401
                assert "sesame" not in response.text
        assert client.get("/v1/models?token=sesame").status_code == 401
        headers = {"Authorization": "bearer sesame", "Host": "pi.example:8000"}
        assert client.get("/v1/models", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8000"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "localhost.rebound.example"},
        {"Host": "0.0.0.0:8000"},
        {"Host": "["},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_without_a_token_other_pages_are_refused(client, headers):
    for method, path in PRIVATE:
        assert client.request(method, path, headers=headers).status_code == 403


@pytest.mark.parametrize("host", ["localhost", "localhost:9000", "127.0.0.1:8000", "[::1]:8000"])
def test_the_servers_own_page_is_served_under_any_loopback_name(client, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert client.get("/v1/models", headers=headers).status_code == 200
