"""How fast this machine captions, where the time goes, and which settings to use."""

from edgecap.profiler.cameras import Camera, Load, profile_cameras
from edgecap.profiler.comparison import Comparison, compare
from edgecap.profiler.markdown import to_markdown
from edgecap.profiler.measure import profile
from edgecap.profiler.page import to_html
from edgecap.profiler.results import Latency, Profile, Settings, read_profile, to_json
from edgecap.profiler.sweeping import Sweep, sweep
from edgecap.profiler.terminal import to_text
from edgecap.profiler.trace import to_trace

__all__ = [
    "Camera",
    "Comparison",
    "Latency",
    "Load",
    "Profile",
    "Settings",
    "Sweep",
    "compare",
    "profile",
    "profile_cameras",
    "read_profile",
    "sweep",
    "to_html",
    "to_json",
    "to_markdown",
    "to_text",
    "to_trace",
]
