"""Sensors, read from folders laid out as each board's /sys is."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from edgecap.targets.sensors import Reading, Sensors, memory

CLOCK = "devices/system/cpu/cpufreq/policy{}/scaling_cur_freq"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write files under a fake /sys, on a machine whose only programs are those in its bin."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def files(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return files


@pytest.fixture
def firmware(tmp_path, write):
    """Install a vcgencmd that reports the given flags and a clock of 600 MHz."""

    def install(flags):
        script = (
            '#!/bin/sh\nif [ "$1" = get_throttled ]; '
            f'then echo throttled={flags:#x}; else echo "frequency(48)=600000000"; fi'
        )
        write({"bin/vcgencmd": script})
        (tmp_path / "bin/vcgencmd").chmod(0o755)

    return install


def zone(number, kind, millidegrees):
    folder = f"class/thermal/thermal_zone{number}"
    return {f"{folder}/type": kind, f"{folder}/temp": millidegrees}


def cooler(number, kind, state):
    folder = f"class/thermal/cooling_device{number}"
    return {f"{folder}/type": kind, f"{folder}/cur_state": state}


def test_a_machine_without_sensors_reports_none(tmp_path, write):
    assert Sensors(tmp_path).read() == Reading(None, None, None)


def test_a_jetsons_misleading_and_unreadable_zones_are_passed_over(tmp_path, write):
    write(zone(0, "CPU-therm", 51500) | zone(1, "GPU-therm", 49000) | zone(2, "PMIC-Die", 100000))
    write(zone(3, "soc0-thermal", "") | {"class/thermal/thermal_zone4/type": "tj-thermal"})
    write({CLOCK.format(0): 729600, CLOCK.format(4): 1510400, CLOCK.format(6): "<unknown>"})
    assert Sensors(tmp_path).read() == Reading(51.5, 1510.4, None)


def test_a_sleeping_zone_is_not_a_temperature(tmp_path, write):
    write(zone(0, "gpu-thermal", -256000))
    assert Sensors(tmp_path).read().celsius is None


def test_a_lowered_clock_is_throttling_but_a_running_fan_is_not(tmp_path, write):
    write(cooler(0, "pwm-fan", 3) | cooler(1, "cpufreq-cpu0", 0))
    sensors = Sensors(tmp_path)
    assert sensors.read().limits == ()
    write(cooler(1, "cpufreq-cpu0", 2))
    assert sensors.read().limits == ("heat",)


def test_only_new_over_current_events_count(tmp_path, write):
    write({"class/hwmon/hwmon3/oc3_event_cnt": 194})
    sensors = Sensors(tmp_path)
    assert sensors.read().limits == ()
    write({"class/hwmon/hwmon3/oc3_event_cnt": 195})
    assert [sensors.read().limits, sensors.read().limits] == [("power",), ()]


def test_a_pi_without_vcgencmd_still_reports_low_voltage(tmp_path, write):
    write({"class/hwmon/hwmon1/name": "rpi_volt", "class/hwmon/hwmon1/in0_lcrit_alarm": 1})
    assert Sensors(tmp_path).read().limits == ("power",)


@pytest.mark.parametrize(
    ("before", "now", "limits"),
    [
        (0x0, 0x0, ()),
        (0x0, 0x50005, ("power",)),
        (0x0, 0x60006, ("heat",)),
        (0x0, 0x80008, ("heat",)),
        (0x0, 0xD000D, ("heat", "power")),
        (0x0, 0x50000, ("power",)),  # a dip between two readings
        (0x50000, 0x50000, ()),  # a dip before the run
        (0x50000, 0x70002, ("heat",)),
    ],
)
def test_a_pis_flags_name_the_cause(tmp_path, firmware, before, now, limits):
    firmware(before)
    sensors = Sensors(tmp_path)
    firmware(now)
    assert sensors.read().limits == limits


def test_a_pis_clock_is_the_firmwares_and_not_the_kernels(tmp_path, write, firmware):
    write({CLOCK.format(0): 1500000})
    firmware(0x50005)
    assert Sensors(tmp_path).read().megahertz == 600


def test_a_vcgencmd_without_permission_is_a_missing_sensor(tmp_path, write):
    write({"bin/vcgencmd": "#!/bin/sh\necho Can\\'t open device file: /dev/vcio; exit 255"})
    (tmp_path / "bin/vcgencmd").chmod(0o755)
    assert Sensors(tmp_path).read() == Reading(None, None, None)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")
def test_peak_memory_remembers_a_freed_block_and_is_not_the_parents():
    script = """
from edgecap.targets.sensors import memory
before = memory()
len(os.urandom(1000) * 100_000)
print(before.peak, memory().peak - memory().now)
"""
    ballast = os.urandom(1000) * 200_000
    output = subprocess.check_output([sys.executable, "-c", "import os" + script])
    start, freed = map(float, output.split())
    assert start < len(ballast) / 1e6 < memory().peak
    assert freed == pytest.approx(100, abs=5)
