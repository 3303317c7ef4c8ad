"""A served camera as a device of Home Assistant's, and alerts by MQTT."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from edgecap.errors import EdgecapError
from edgecap.runtime.model.subjects import family
from edgecap.service.addresses import MQTT_NAME, Broker
from edgecap.service.history.events import Fields
from edgecap.service.mqtt import KEEPALIVE_SECONDS, Publisher

# Each family of labels, with its sensor's name and icon.
OCCUPANTS = {
    "person": ("Person", "mdi:account"),
    "vehicle": ("Vehicle", "mdi:car"),
    "animal": ("Animal", "mdi:paw"),
    "package": ("Parcel", "mdi:package-variant-closed"),
}
_CHANGE = "change"  # the type of an event in which nothing arrived
_PATIENCE_SECONDS = 10


class Device(Publisher):
    """Adds occupancy, a picture and events to the caption sensor. Entering never waits or fails.

    Args:
        rules: The names of the camera's alerts, which are types of event too.
    """

    def __init__(self, broker: Broker, camera: str, rules: Iterable[str]) -> None:
        super().__init__(replace(broker, name=topic_name(camera)), camera)
        self._root = root = f"edgecap/{self._name}"
        for kind, (name, icon) in OCCUPANTS.items():
            sensor = {"name": name, "icon": icon, "device_class": "occupancy"}
            self._discover("binary_sensor", f"_{kind}", sensor | {"state_topic": f"{root}/{kind}"})
        image = {"name": "Picture", "image_topic": f"{root}/picture", "content_type": "image/jpeg"}
        self._discover("image", "_picture", image)
        types = [*dict.fromkeys([*OCCUPANTS, _CHANGE, *rules])]
        event = {"name": "Event", "state_topic": f"{root}/event", "event_types": types}
        self._discover("event", "_event", event)
        self._pictured = False

    def __enter__(self) -> "Device":
        self._first_answer.cancel()  # nobody waits for it, so a refusal is logged
        self._client.connect_async(self._broker.host, self._broker.port, KEEPALIVE_SECONDS)
        self._client.loop_start()
        return self

    def announce(self, event: Fields, jpeg: bytes | None, arrivals: Iterable[str]) -> None:
        """Publish a stored event, and the families that arrived with it."""
        types = [*dict.fromkeys([*(a for a in arrivals if a in OCCUPANTS), *event["alerts"]])]
        # A phone fetches the picture moments later, by when the visitor may have left the view.
        if jpeg and (event["objects"] or types or not self._pictured):
            self._retain(f"{self._root}/picture", jpeg)
            self._pictured = True
        self.publish(event)
        present = {family(each["label"]) for each in event["objects"]}
        for kind in OCCUPANTS:
            self._retain(f"{self._root}/{kind}", "ON" if kind in present else "OFF")
        for kind in types or [_CHANGE]:  # Home Assistant ignores an event that is retained
            self._client.publish(f"{self._root}/event", json.dumps({**event, "event_type": kind}))

    def deliver(self, topic: str, payload: str) -> None:
        """Return once the broker has a message."""
        if self._joined:  # or the client would queue one more copy at each attempt
            with suppress(RuntimeError, ValueError):
                receipt = self._client.publish(topic, payload, qos=1)
                receipt.wait_for_publish(_PATIENCE_SECONDS)
                if receipt.is_published():
                    return
        raise EdgecapError(self.problem or f"the {self._broker} does not answer")


def topic_name(camera: str) -> str:
    """Return a camera's name in the characters that discovery allows, and still its own."""
    if MQTT_NAME.fullmatch(camera):
        return camera
    plain = re.sub(r"[^a-z0-9]+", "_", camera.lower()).strip("_")[:50]
    return f"{plain or 'camera'}_{hashlib.sha256(ascii(camera).encode()).hexdigest()[:6]}"
