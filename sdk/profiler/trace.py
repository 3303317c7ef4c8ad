"""A profile in the Trace Event Format, which ui.perfetto.dev and chrome://tracing open."""

import json
from typing import Any

from edgecap.profiler.results import Profile


def to_trace(profile: Profile) -> str:
    """Return the load, the first captions lap by lap, and the sensors over the whole run."""
    # Perfetto drops events before time zero, and the model loads before the run's zero.
    zero = min((span.start for span in profile.spans), default=0)
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "args": {"name": "edgecap"}},
        {"ph": "M", "name": "thread_name", "args": {"name": "captioning"}},
    ]
    events += [
        {"ph": "X", "name": span.name, "ts": span.start - zero, "dur": span.end - span.start}
        for span in profile.spans
    ]
    for moment in profile.moments:
        counters = {
            ("latency p50", "ms"): moment.p50,
            ("temperature", "C"): moment.celsius,
            ("clock", "MHz"): moment.megahertz,
            ("memory", "MB"): moment.memory_mb,
            ("throttling", "causes"): None if moment.limits is None else len(moment.limits),
        }
        microseconds = round(moment.seconds * 1e6) - zero
        events += [
            {"ph": "C", "name": name, "ts": microseconds, "args": {unit: value}}
            for (name, unit), value in counters.items()
            if value is not None
        ]
    return json.dumps({"traceEvents": [event | {"pid": 1, "tid": 1} for event in events]}) + "\n"
