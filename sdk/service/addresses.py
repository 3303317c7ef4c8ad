"""Where alerts and MQTT messages go. No error quotes a URL: a malformed one may hide a password."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from edgecap.errors import EdgecapError

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_ESCAPES = "any / ? # in PASSWORD written as %2F %3F %23"

MQTT_NAME = re.compile(r"[\w-]{0,64}", re.ASCII)


@dataclass(frozen=True)
class Broker:
    """The parts of mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT][/NAME]."""

    host: str
    port: int
    tls: bool
    name: str
    user: str | None
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "Broker":
        with suppress(ValueError):
            parts = urlsplit(url.strip())
            name = parts.path.strip("/")
            sound = MQTT_NAME.fullmatch(name) and not re.search("[?#]", url)
            if parts.scheme in _PORTS and parts.hostname and sound:
                user, password = (
                    part and unquote(part) for part in (parts.username, parts.password)
                )
                port = parts.port or _PORTS[parts.scheme]
                parts.hostname.encode("idna")  # as connecting will
                return cls(parts.hostname, port, parts.scheme == "mqtts", name, user, password)
        raise EdgecapError(
            "give the broker as mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/NAME], with only letters,"
            f" digits, _ and - in NAME, and {_ESCAPES}"
        )

    def __str__(self) -> str:
        return f"MQTT broker {self.host}:{self.port}"


@dataclass(frozen=True)
class Endpoint:
    """The parts of http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH]. The path may be a secret too."""

    url: str = field(repr=False)  # without the login
    headers: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        with suppress(ValueError):
            parts = urlsplit(url)
            sound = parts.port != 0 and not re.search(r"[#\s]", url)
            if parts.scheme in ("http", "https") and parts.hostname and sound:
                login, _, host = parts.netloc.rpartition("@")
                basic = base64.b64encode(unquote(login).encode()).decode()
                rest = quote(url.partition(parts.netloc)[2], safe="%/?&=:@+,;!$'()*")
                url = f"{parts.scheme}://{host.encode('idna').decode()}{rest}"
                return cls(url, {"Authorization": f"Basic {basic}"} if login else {})
        raise EdgecapError(f"give it as http[s]://[USER:PASSWORD@]HOST/PATH, with {_ESCAPES}")
