"""Reading a TOML table key by key, so that a mistake is named with the nearest right one."""

import difflib
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from unicodedata import normalize
from urllib.parse import quote

from edgecap.errors import EdgecapError

_Value = TypeVar("_Value")

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_LOGIN = re.compile(r"\w+://[^/]*@")
_KINDS = {str: "text in quotes", int: "a whole number", dict: "a table", list: "a list"}


def nearest(word: str, right: Collection[str]) -> str:
    """Return the remedy for a word that is not one of `right`."""
    folded = {each.lower(): each for each in right}
    if close := difflib.get_close_matches(word.lower(), folded, 1):
        return f"did you mean {folded[close[0]]!r}?"
    return f"use one of {', '.join(right)}" if right else "there is none to choose from"


class Table:
    """One table of a file. No message quotes a value that could be a secret.

    Args:
        place: The dotted key of the table, or nothing for the file itself.
        keys: Those that it may have; by default, any.
    """

    def __init__(self, values: object, place: str = "", keys: Collection[str] = ()) -> None:
        if not isinstance(values, dict):
            raise EdgecapError(f"{place} must be a table of keys and values")
        self.values: dict[str, Any] = values
        self._place = place
        for key in self.values:
            if keys and key not in keys:
                raise self.mistake(key, f"there is no such key; {nearest(key, keys)}")

    def place(self, key: str) -> str:
        """Return a key's full name."""
        key = key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False)
        return f"{self._place}.{key}" if self._place else key

    def mistake(self, key: str, message: str) -> EdgecapError:
        return EdgecapError(f"{self.place(key)}: {message}")

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Name `key` in whatever error is raised."""
        try:
            yield
        except EdgecapError as error:
            raise self.mistake(key, str(error)) from error

    def get(self, key: str, kind: type[_Value]) -> _Value | None:
        value = self.values.get(key)
        if value is not None and type(value) is not kind:
            raise self.mistake(key, f"it must be {_KINDS[kind]}")
        return value

    def text(self, key: str) -> str | None:
        """Return text with each ${NAME} replaced from the environment."""
        if (written := self.get(key, str)) is None:
            return None
        login = _LOGIN.match(written)

        def replace(match: re.Match[str]) -> str:
            if (value := os.environ.get(match[1])) is None:
                raise self.mistake(key, f"set the environment variable {match[1]}")
            value = value.strip("\r\n")
            return quote(value, safe="") if login and match.end() < login.end() else value

        if not (text := _VARIABLE.sub(replace, written).strip()):
            raise self.mistake(key, "it is empty; give a value, or leave the key out")
        return text

    def number(self, key: str, least: float, most: float = 1e9) -> float | None:
        value = self.values.get(key)
        if value is None:
            return None
        if type(value) not in (int, float) or not least <= value <= most:
            limit = f"from {least:g} to {most:g}" if most < 1e9 else f"of {least:g} or more"
            raise self.mistake(key, f"it must be a number {limit}, without quotes")
        return float(value)

    def choices(self, key: str, right: Collection[str] | None = None) -> tuple[str, ...]:
        """Return one name or a list of them, each of which must be among `right`."""
        value = self.values.get(key, [])
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise self.mistake(key, "it must be a name in quotes, or a list of them")
        if right is None:
            return tuple(names)
        known = {normalize("NFC", name): name for name in right}  # an accent has two spellings
        for name in names:
            if normalize("NFC", name) not in known:
                raise self.mistake(key, f"there is no {key} {name!r}; {nearest(name, right)}")
        return tuple(known[normalize("NFC", name)] for name in names)
