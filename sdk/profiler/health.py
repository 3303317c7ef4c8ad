"""Signs that heat, power or another program spoiled a run."""

from collections.abc import Iterator
from statistics import median

from edgecap.profiler.results import Profile
from edgecap.targets.sensors import Limit

REMEDIES: dict[Limit, str] = {
    "heat": "add a heat sink or a fan",
    "power": "use a stronger power supply, or on a Jetson a lower power mode",
}
_TOLERANCE = 0.1  # a smaller change in clock or latency is ordinary
_TREND_MOMENTS = 50  # fewer say nothing about a trend; this is about half a minute
_BUSY_SHARE = 0.8  # of the elapsed time, that an undisturbed run spends on the processor


def find_warnings(profile: Profile, steady: bool) -> tuple[str, ...]:
    """Return a sentence for each reason to distrust `profile`.

    `steady` says that it did the same work throughout without pausing, so that nothing but the
    board can have changed its clock or its latency.
    """
    found = list(_throttling(profile))
    if steady and len(profile.moments) >= _TREND_MOMENTS:
        found += _trends(profile)
    # With a GPU at work, the processor is meant to wait.
    on_processor = not profile.provider.startswith(("CUDA", "Tensorrt"))
    if on_processor and (share := profile.cpu_ms / profile.total.mean) < _BUSY_SHARE:
        found.append(
            f"The processor worked on captions for only {share:.0%} of their time; "
            "stop other programs, or move the source to faster storage."
        )
    if profile.interrupted:
        found.append(f"The run was interrupted after {profile.moments[-1].seconds:.0f} s.")
    return tuple(found)


def _throttling(profile: Profile) -> Iterator[str]:
    for limit, remedy in REMEDIES.items():
        if slowed := [moment for moment in profile.moments if limit in (moment.limits or ())]:
            first = slowed[0]
            heat = "" if first.celsius is None or limit != "heat" else f" ({first.celsius:.0f} C)"
            yield (
                f"{limit.capitalize()} throttled the board in {len(slowed)} of "
                f"{len(profile.moments)} readings, first after {first.seconds:.0f} s{heat}; "
                f"{remedy}."
            )


def _trends(profile: Profile) -> Iterator[str]:
    """Compare the first and last tenths of the run, which shows throttling that no flag does."""
    tenth = len(profile.moments) // 10
    early, late = ends = profile.moments[:tenth], profile.moments[-tenth:]
    clocks = [[moment.megahertz for moment in end if moment.megahertz] for end in ends]
    if all(clocks) and median(clocks[1]) < median(clocks[0]) * (1 - _TOLERANCE):
        yield (
            f"The clock fell from {median(clocks[0]):.0f} to {median(clocks[1]):.0f} MHz; "
            "check the cooling and the power supply."
        )
    before, after = median(m.p50 for m in early), median(m.p50 for m in late)
    if after > before * (1 + _TOLERANCE):
        yield (
            f"Captions slowed from {before:.1f} to {after:.1f} ms during the run; "
            "check the cooling, and what else is running."
        )
