import os
import signal
import socket
import subprocess
import sys
import time

import httpx
import pytest

from edgecap.builtin import DEMO_CLIP


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", ""), ("", " "), ("::", "")])
def test_another_address_needs_a_token(edgecap, host, token):
    result = edgecap("serve", "--host", host, "--port", 0, "--token", token)
    assert result.returncode == 1
    assert "EDGECAP_TOKEN" in result.stderr and result.stderr.count("\n") == 1


def test_a_port_in_use_is_one_line(edgecap):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = edgecap("serve", "--port", taken.getsockname()[1])
    assert result.returncode == 1
    assert "in use" in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_it_serves_cameras_on_loopback_and_writes_no_token_or_file(stop, status, tmp_path):
    command = [sys.executable, "-m", "edgecap", "serve", "--port", "0", "--camera", DEMO_CLIP]
    command += ["--camera", DEMO_CLIP]
    with subprocess.Popen(
        command,
        env=os.environ | {"EDGECAP_TOKEN": "sesame\r\n"},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it
    ) as server:
        try:
            url = next(line for line in server.stdout if "Serving on" in line).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            client = httpx.Client(base_url=url, timeout=120, trust_env=False)
            assert client.get("/camera?token=sesame").status_code == 401
            client.headers["Authorization"] = "Bearer sesame"
            for _ in range(1200):
                if (camera := client.get("/camera").json())["caption"]:
                    break
                time.sleep(0.1)
            assert camera["caption"]["text"] and camera["latency"] > 0
            names = [each["name"] for each in client.get("/cameras").json()["cameras"]]
            assert names == ["demo.mp4", "demo.mp4 (2)"]
            assert camera["caption"]["id"] in [
                e["id"] for e in client.get("/events").json()["events"]
            ]
            assert client.get("/camera.jpg").content.startswith(b"\xff\xd8")
            with socket.create_connection(("127.0.0.1", client.base_url.port), 120) as unfinished:
                unfinished.sendall(
                    b"POST /caption HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sesame\r\n"
                    b"Content-Length: 9\r\nExpect: 100-continue\r\n\r\n"
                )
                assert b"100 Continue" in unfinished.recv(100)
                server.send_signal(stop)
                log = server.communicate(timeout=120)[0]
        finally:
            server.kill()
    assert server.returncode == status
    assert "sesame" not in log and "Traceback" not in log
    assert not any(tmp_path.iterdir())
