"""A Linux board, through the ssh on PATH and the user's own keys and configuration."""

import shutil

from emll_tvm.errors import PlaceError
from emll_tvm.places.addresses import Address
from emll_tvm.places.shell import Shell

_OPTIONS = (
    "BatchMode=yes",  # nobody could answer a prompt for each of the tuner's connections
    "ConnectTimeout=20",
    "ServerAliveInterval=5",  # with the next, a silent link fails in 20 s
    "ServerAliveCountMax=3",
    "LogLevel=INFO",  # below which ssh keeps some of its reasons to itself
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
)
_ADVICE = {
    r"IDENTIFICATION HAS CHANGED": "its host key has changed: log in with ssh, which says what "
    "to check",
    r"Host key verification failed": "its host key is unknown: log in once with ssh, and accept "
    "the key if it is the right one",
    r"Permission denied \(|Too many authentication": "it accepts none of your keys, and we cannot "
    "ask for a password: check the user, and run ssh-copy-id or ssh-add",
    r"Connection refused": "it refused the connection: start sshd there, and check the port",
    r"Could not resolve hostname": "no host has that name: check its spelling",
    r"connect to host .*(timed out|No route|unreachable)": "it does not answer: check that it is "
    "switched on, and on the network",
}


def ssh_shell(address: Address) -> Shell:
    program = shutil.which("ssh")
    if not program:
        raise PlaceError("ssh is not installed: Debian and Ubuntu have it in openssh-client")
    command = [program, "-T", *(f"-o{option}" for option in _OPTIONS)]
    command += ["-l", address.user] if address.user else []
    command += ["-p", str(address.port)] if address.port else []
    when_lost = "check its power and network, and repeat the command"
    return Shell(address.place, [*command, "--", address.host], _ADVICE, when_lost)
