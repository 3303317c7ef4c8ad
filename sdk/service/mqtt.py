"""A camera's captions on an MQTT broker, as a sensor that Home Assistant discovers."""

import hashlib
import json
import logging
import socket
import threading
from collections.abc import Mapping
from concurrent import futures
from contextlib import suppress
from typing import Any

from edgecap.errors import EdgecapError
from edgecap.runtime.media.urls import identity
from edgecap.service.addresses import Broker

try:
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion
except ModuleNotFoundError as error:
    raise EdgecapError("MQTT needs paho-mqtt; reinstall edgecap with its [serve] extra") from error

KEEPALIVE_SECONDS = 20  # the broker reports a silent client offline after 1.5 times this
_PATIENCE_SECONDS = 15
_LONGEST_RETRY_SECONDS = 5

_log = logging.getLogger(__name__)


class _AbsentError(EdgecapError):
    """The broker may yet come."""


class Publisher:
    """A context manager that keeps a broker up to date with one camera.

    Entering fails if the broker cannot be joined; after that it reconnects for ever. No call waits
    for the network and nothing is queued: a broker that returns gets the latest of each topic.

    Args:
        url: The broker, with the sensor's name as its path.
        source: The camera, whose digest names the sensor when the URL does not.
        wait: Enter even if the broker is not there yet. One that refuses the login still fails.
    """

    def __init__(self, url: str | Broker, source: str, wait: bool = False) -> None:
        self._broker = broker = Broker.parse(url) if isinstance(url, str) else url
        self._wait = wait
        camera = hashlib.sha256(ascii((socket.gethostname(), identity(source))).encode())
        self._name = name = broker.name or f"camera_{camera.hexdigest()[:6]}"
        self.topic = f"edgecap/{name}/caption"
        self._availability = f"edgecap/{name}/availability"
        self._retained: dict[str, str | bytes] = {}
        self.problem: str | None = None  # why the broker is not being reached
        self._lock = threading.Lock()  # keeps a resent value from overtaking a newer one
        self._first_answer: futures.Future[Any] = futures.Future()
        # A fixed client id makes the broker drop a dead predecessor's session at once. Otherwise
        # its last will would arrive after our "online".
        self._client = client = Client(CallbackAPIVersion.VERSION2, client_id=f"edgecap_{name}")
        client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set()
        client.will_set(self._availability, "offline", retain=True)
        client.reconnect_delay_set(max_delay=_LONGEST_RETRY_SECONDS)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_connect_fail = lambda *_: self._complain(f"cannot reach the {broker}")
        self._joined = False
        sensor = {
            "name": "Caption",
            "icon": "mdi:closed-caption",
            "state_topic": self.topic,
            "value_template": "{{ value_json.text[:255] }}",  # the most that a state can hold
            "json_attributes_topic": self.topic,
        }
        self._discover("sensor", "", sensor)
        self.set_available(False)  # until the camera delivers

    def __enter__(self) -> "Publisher":
        try:
            self._join()
        except _AbsentError as error:
            if not self._wait:
                self._close()
                raise
            self._first_answer.cancel()  # nobody waits for it now, so a refusal is logged
            self._complain(str(error))
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.set_available(False)  # a clean disconnection cancels the last will
        self._close()

    def publish(self, caption: Mapping[str, object]) -> None:
        """Send a caption in its JSON form."""
        self._retain(self.topic, json.dumps(caption))

    def set_available(self, available: bool) -> None:
        """Say whether the camera is delivering pictures."""
        self._retain(self._availability, "online" if available else "offline")

    def _discover(self, component: str, suffix: str, settings: Mapping[str, object]) -> None:
        """Tell Home Assistant of one of the camera's entities."""
        device = f"edgecap_{self._name}"
        config = {
            **settings,
            "unique_id": device + suffix,
            "availability_topic": self._availability,
            "device": {"identifiers": [device], "name": f"edgecap {self._name}"},
        }
        self._retain(f"homeassistant/{component}/{device}{suffix}/config", json.dumps(config))

    def _complain(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            _log.warning("%s (trying again)", problem)

    def _join(self) -> None:
        """Try once, and leave the client's thread trying."""
        broker, client = self._broker, self._client
        try:
            client.connect(broker.host, broker.port, KEEPALIVE_SECONDS)
        except (OSError, UnicodeError) as error:
            if self._wait and isinstance(error, OSError):
                client.connect_async(broker.host, broker.port, KEEPALIVE_SECONDS)
                client.loop_start()
                raise _AbsentError(f"cannot reach the {broker}: {error}") from error
            raise EdgecapError(f"cannot reach the {broker}: {error}") from error
        client.loop_start()
        if not futures.wait([self._first_answer], _PATIENCE_SECONDS).done:
            raise _AbsentError(f"the {broker} does not answer; check the port and the scheme")
        if (answer := self._first_answer.result()) == "Server unavailable":
            raise _AbsentError(f"the {broker} is not ready; start it")
        if answer.is_failure:
            raise EdgecapError(f"the {broker} says '{answer}'; check the user and the password")

    def _retain(self, topic: str, payload: str | bytes) -> None:
        with self._lock:
            if self._retained.get(topic) != payload:
                self._retained[topic] = payload
                if self._joined:
                    self._client.publish(topic, payload, retain=True)

    def _close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, client: Client, _data: Any, _flags: Any, answer: Any, _: Any) -> None:
        if not answer.is_failure:
            _log.info("publishing to %s on the %s", self.topic, self._broker)
            with self._lock:
                self._joined, self.problem = True, None
                for topic, payload in self._retained.items():
                    client.publish(topic, payload, retain=True)
        elif self._first_answer.done():
            self._complain(f"the {self._broker} says '{answer}'")
        with suppress(futures.InvalidStateError):
            self._first_answer.set_result(answer)

    def _on_disconnect(self, _client: Client, _data: Any, _flags: Any, why: Any, _: Any) -> None:
        if self._joined and why.is_failure:
            _log.warning("lost the %s; reconnecting", self._broker)
        self._joined = False
