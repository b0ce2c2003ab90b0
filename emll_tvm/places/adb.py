"""A phone with USB debugging, through the adb on PATH."""

import re
import shutil
from typing import NamedTuple

from emll_tvm.errors import PlaceError
from emll_tvm.places.shell import Shell

_ADVICE = {
    r"server version .* doesn't match": "two versions of adb are ending each other's server: "
    "close the program that uses the other, such as Android Studio, or put its adb first on PATH",
    r"no devices": "adb sees no device: plug the phone in, and turn on USB debugging in its "
    "developer options",
    r"more than one": "several devices are attached: name one as adb:SERIAL, from "
    "`emll-tvm devices`",
    r"device '.*' not found": "adb sees no device with that serial: plug it in, or take another "
    "from `emll-tvm devices`",
    r"device (unauthorized|still authorizing)": "the phone has not authorised this computer: "
    "unlock it, and allow USB debugging",
    r"device (offline|still connecting)": "the phone is offline: plug it in again, or run "
    "`adb reconnect offline`",
    r"insufficient permissions": "you may not use the phone's USB port: install Android's udev "
    "rules, and join the group plugdev",
    r"only supports allocating a pty": "the phone's adb would garble binary data: it needs "
    "Android 7 or later",
    r"(connect to|start) daemon": "adb's server does not start: `adb start-server` says why",
}
# Only these tell where a serial ends, since that of a wireless phone may hold a space.
_STATES = (
    "device|offline|unauthorized|authorizing|connecting|no permissions|"
    "bootloader|recovery|rescue|sideload|host|detached|unknown"
)


class Attached(NamedTuple):
    serial: str
    state: str  # "device" if it is ready
    model: str


def adb_shell(serial: str) -> Shell:
    """Without a serial, adb takes the only device, or the one that ANDROID_SERIAL names."""
    if serial and (serial.startswith("-") or not serial.isprintable()):
        raise ValueError(f"{serial!r} is no serial; `emll-tvm devices` lists them")
    program = shutil.which("adb")
    if not program:
        raise PlaceError(
            "adb is not installed: Debian and Ubuntu have it in adb, and Android's SDK in "
            "platform-tools"
        )
    place, choice = (f"adb:{serial}", ["-s", serial]) if serial else ("adb", [])
    when_lost = "plug the phone in again, and repeat the command"
    return Shell(place, [program, *choice, "shell", "-T"], _ADVICE, when_lost)


def attached_devices() -> list[Attached]:
    shell = adb_shell("")
    _, _, table = shell.output([shell.program[0], "devices", "-l"]).partition("attached")
    rows = re.findall(
        rf"^(\S.*?)[ \t]+({_STATES})(?![\w.-])(?:.* model:(\S+))?", table, re.MULTILINE
    )
    return [Attached(*row) for row in rows]
