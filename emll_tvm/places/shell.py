"""A device with a shell, reached through adb or ssh. Its agent arrives over the same stream.

No text of the user's enters a script: hosts and serials are only arguments of adb or ssh.
"""

import re
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from emll_tvm.errors import PackError, PlaceError
from emll_tvm.places.agent import START_SECONDS, Agent, agent_file, pointer_bytes_of
from emll_tvm.places.description import SURVEY, Description, architecture_of, parse_survey
from emll_tvm.processes import finished
from emll_tvm.spec.manifest import Manifest

# Copies the agent from standard input to a temporary file, and runs it. The agent deletes that file
# as it starts, and the trap does so if it never starts. The loop stands in for `head -c`, which
# older Androids lack. dd cannot read too far, since we send nothing more until the agent greets us.
_RECEIVE_AND_RUN = (
    'echo "emll-machine $(uname -m) $(getprop ro.product.cpu.abi 2>/dev/null)"; '
    'for d in "${TMPDIR:-/tmp}" /data/local/tmp /tmp; '
    'do f=$(mktemp "$d/emll-agent.XXXXXX" 2>/dev/null) && break; done; '
    '[ -n "$f" ] || exit 125; tidy() { rm -f "$f"; }; trap tidy EXIT; trap exit HUP PIPE TERM; '
    'had=-1; while n=$(wc -c <"$f"); [ $n -lt SIZE ]; '
    'do [ $n -gt $had ] || exit 125; had=$n; dd bs=1048576 count=1 >>"$f" 2>/dev/null; done; '
    'chmod 700 "$f"; "$f" --pushed; s=$?; exit $((s < 126 ? 124 : s))'
)
_ENDED, _NOT_STORED, _NOT_RUNNABLE = 124, 125, (126, 127)  # none is a status of adb's or ssh's own
_SIGNALLED = range(129, 160)  # a shell's status for a program that a signal ended


@dataclass(frozen=True)
class Shell:
    place: str
    program: Sequence[str]  # runs the command line that is appended
    advice: Mapping[str, str]  # by a pattern in the program's errors; the first that matches
    when_lost: str

    def command(self, script: str) -> list[str]:
        """The user's login shell need not be a POSIX one."""
        return [*self.program, f"sh -c {shlex.quote(script)}"]

    def output(self, command: Sequence[str]) -> str:
        try:
            done = finished(command, START_SECONDS, prompts=True)
        except subprocess.TimeoutExpired:
            raise self.failure(f"no answer in {START_SECONDS:g} s") from None
        if done.returncode:
            raise self.failure(done.stderr)
        return done.stdout

    def describe(self) -> Description:
        return parse_survey(self.place, self.output(self.command(SURVEY)))

    def failure(self, errors: str) -> PlaceError:
        for pattern, advice in self.advice.items():
            if re.search(pattern, errors):
                return PlaceError(f"cannot reach {self.place}: {advice}")
        reason = "".join(f" ({line.strip()})" for line in errors.strip().splitlines()[-1:])
        return PlaceError(f"lost the connection to {self.place}{reason}: {self.when_lost}")


class PushedAgent(Agent):
    shares_files = False
    _architecture = ""  # of the device, once it has said

    def __init__(self, shell: Shell, manifest: Manifest, gpu: bool = False) -> None:
        self._shell, self._manifest = shell, manifest
        self._is_dynamic = gpu and bool(manifest.gpu_kernels)
        self._program = agent_file(manifest, runs_here=False, gpu=gpu).read_bytes()
        command = shell.command(_RECEIVE_AND_RUN.replace("SIZE", str(len(self._program))))
        super().__init__(shell.place, command, pointer_bytes_of(manifest.architecture))

    def _start(self) -> None:
        heard = b""  # a login script may speak first
        while not (found := re.search(rb"emll-machine (\w*) (.*)\n", heard)):
            heard = heard[-80:] + self._read(1)
        self._architecture = architecture_of(found[1].decode())
        wanted = self._manifest.architecture
        if wanted != self._architecture and (wanted, self._architecture) != ("armv7", "arm64"):
            raise PackError(self._wrong_architecture())
        system = "android" if found[2] else "linux"
        if self._is_dynamic and system != self._manifest.os:
            raise PackError(
                f"{self._manifest.folder} is for {self._manifest.os}, and {self._place} runs "
                f"{system}: to use its GPU, build the pack with --os {system}"
            )
        self._write(self._program)
        super()._start()

    def _wrong_architecture(self) -> str:
        return (
            f"{self._manifest.folder} is for {self._manifest.architecture}, and {self._place} is "
            f"{self._architecture}: build a pack for a device that `emll-tvm devices "
            f"{self._place}` names"
        )

    def _failure(self, status: int, errors: str) -> PlaceError:
        if status == _NOT_STORED:
            return PlaceError(
                f"cannot store the agent on {self._place}: make room in its TMPDIR, which is "
                "/data/local/tmp on Android"
            )
        if status in _NOT_RUNNABLE and self._architecture != self._manifest.architecture:
            return PlaceError(self._wrong_architecture())  # the newest cores have no 32-bit mode
        if status in _NOT_RUNNABLE:
            needs_glibc = self._is_dynamic and self._manifest.os == "linux"
            return PlaceError(
                f"{self._place} cannot run the agent ({' '.join(errors.split())}): set TMPDIR "
                "there to a folder whose files may run"
                + ("; the agent for the GPU also needs glibc" if needs_glibc else "")
            )
        if status == _ENDED:
            return super()._failure(status, errors)
        if status in _SIGNALLED:
            return super()._failure(status, signal.strsignal(status - 128) or "")
        return self._shell.failure(errors)
