"""Captions as text, JSON lines, SubRip and WebVTT."""

import json
from collections.abc import Iterable, Iterator

from edgecap.runtime.caption import Caption
from edgecap.runtime.model.objects import Detection

_PHOTO_SECONDS = 1.0  # players refuse a cue that has no length


def fields(caption: Caption, source: str) -> dict[str, object]:
    """Return the JSON form of a caption."""
    return {
        "source": source,
        "start": round(caption.start, 3),
        "end": round(caption.end, 3),
        "text": caption.text,
        "confidence": round(caption.confidence, 3),
        "blank": caption.blank,
        "partial": caption.partial,
        "objects": [object_fields(each) for each in caption.objects],
        **({"zones": list(caption.zones)} if caption.jpeg or caption.time else {}),
        **({"camera": caption.camera} if caption.camera else {}),
        **({"time": caption.time.isoformat(timespec="milliseconds")} if caption.time else {}),
    }


def object_fields(found: Detection) -> dict[str, object]:
    """Return the JSON form of an object."""
    return {
        "label": found.label,
        "score": round(found.score, 3),
        "box": [round(x, 3) for x in found.box],
        **({"zones": list(found.zones)} if found.zones else {}),
    }


def json_line(caption: Caption, source: str) -> str:
    return json.dumps(fields(caption, source))


def with_zones(caption: Caption) -> str:
    """Return the sentence, followed by any zones that are occupied."""
    return f"{caption.text} [{', '.join(caption.zones)}]" if caption.zones else caption.text


def timed_line(caption: Caption) -> str:
    return f"{clock(caption.start)} - {clock(caption.end)}  {with_zones(caption)}"


def subtitles(captions: Iterable[Caption], style: str) -> Iterator[str]:
    """Yield an "srt" or "vtt" file a cue at a time; each wants a newline after it."""
    import html  # its table of entities would slow every start

    for number, caption in enumerate(captions, 1):
        end = caption.end if caption.end > caption.start else caption.start + _PHOTO_SECONDS
        times = f"{clock(caption.start)} --> {clock(end)}"
        if style == "srt":
            yield f"{number}\n{times.replace('.', ',')}\n{caption.text}\n"
        else:
            header = "WEBVTT\n\n" if number == 1 else ""
            yield f"{header}{times}\n{html.escape(caption.text, quote=False)}\n"


def clock(seconds: float) -> str:
    """Return HH:MM:SS.mmm."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
