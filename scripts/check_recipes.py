"""Run the manual's install commands over the versions that each board's system comes with.

Usage: python scripts/check_recipes.py [SYSTEM ...]
Needs micromamba, for the Pythons, and the [dev] extra. It runs on this machine's processor, with
wheels of the same versions standing in for apt's packages; check_arm.py runs the Arm wheels.
"""

import os
import shlex
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from checking import ROOT, manual, run, write_photos


@dataclass(frozen=True)
class System:
    """What a board has once the recipe's apt command has run."""

    commands: list[str]
    python: str
    tools: str  # which a new virtual environment gets too
    packages: str
    native: str  # a module that is built against its numpy, and must still load afterwards
    numpy: str  # how the version must begin afterwards


_PI_64 = manual("pi.md", "Install on 64-bit Pi OS")
_BOOKWORM = (  # apt has PyAV 10, but the oldest wheel is 12, which is too old as well
    "3.11",
    "pip==23.0.1 setuptools==66.1.1",
    "numpy==1.24.2 av==12.0.0 pillow==9.4.0 click==8.1.3 simplejpeg==1.6.6",
    "simplejpeg",
    "1.24.2",
)
SYSTEMS = {
    "jetpack-6": System(
        manual("jetson.md", "On the processor") + manual("jetson.md", "On the GPU"),
        "3.10",
        "pip==22.0.2 setuptools==59.6.0",
        "numpy==1.21.5 pillow==9.0.1 click==8.0.3 wheel==0.37.1 opencv-python-headless==4.8.0.76",
        "cv2",
        "1.",
    ),
    "bookworm-64": System(_PI_64, *_BOOKWORM),
    "trixie-64": System(
        _PI_64,
        "3.13",
        "pip==25.1.1",
        "numpy==2.2.4 av==14.2.0 pillow==11.1.0 click==8.1.8 simplejpeg==1.8.2",
        "simplejpeg",
        "2.2.4",
    ),
    "bookworm-32": System(manual("pi.md", "Install on 32-bit Pi OS"), *_BOOKWORM),
}
_NOT_HERE = ("sudo apt", "picamera2", "on the workstation", "TensorrtExecutionProvider")
_GPU_WHEEL, _STAND_IN = "./onnxruntime_gpu-*-linux_aarch64.whl", "onnxruntime==1.20.1"
_SWEEP, _SHORT_SWEEP = "--sweep", "--sweep --seconds 0.01 --frames 1 --beam 1"


def check(name: str, work: Path) -> str:
    system, home = SYSTEMS[name], work / name
    for file in run("git", "-C", ROOT, "ls-files").splitlines():
        (home / "clone" / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, home / "clone" / file)
    python, pip = work / system.python / "bin/python", f"{shlex.quote(sys.executable)} -m pip"
    recipe = [
        line.replace("~", str(home)).replace(_GPU_WHEEL, _STAND_IN).replace(_SWEEP, _SHORT_SWEEP)
        for line in system.commands
        if not any(words in line for words in _NOT_HERE)
    ]
    script = [
        f"cd {home}/clone",
        # Debian's venv puts in the system's own pip and setuptools.
        f'python3() {{ {python} "$@" --without-pip',
        f'{pip} --python "${{@: -1}}" install --ignore-installed {system.tools}',
        'test -x "${@: -1}/bin/pip"; }',
        *recipe,
        f"cd {home}",
        f"python -c 'import {system.native}'",
        f"[[ $(python -c 'import numpy; print(numpy.__version__)') == {system.numpy}* ]]",
        f"edgecap caption {work}/photos/*",
    ]
    # The recipe must never find the caller's own pip or edgecap, and so change that environment.
    run("bash", "-euxc", "\n".join(script), PATH="/usr/bin:/bin", PIP_REQUIRE_VIRTUALENV=1)
    return f"The recipe for {name} installs, captions, and leaves {system.native} working."


def install_system(system: System, work: Path) -> None:
    prefix = work / system.python
    if not prefix.exists():
        run(
            "micromamba",
            "create",
            "-qy",
            "-p",
            prefix,
            "-c",
            "conda-forge",
            f"python={system.python}",
        )
        packages = f"--only-binary=:all: {system.tools} {system.packages}".split()
        run(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", *packages)


def main() -> None:
    names = sys.argv[1:] or list(SYSTEMS)
    os.environ.pop("PYTHONPATH", None)
    os.environ |= {"PIP_COMPILE": "no", "PYTHONNOUSERSITE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        write_photos(work / "photos")
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            checks = []
            for name in names:
                install_system(SYSTEMS[name], work)
                checks.append(pool.submit(check, name, work))
            for each in checks:
                print(each.result(), flush=True)


if __name__ == "__main__":
    main()
