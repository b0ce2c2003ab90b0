"""Reads what follows the colon in ssh://, rpc:// and tracker://."""

import re
from typing import NamedTuple

# No part may look like an option, or hold a character that ssh's ProxyCommand would interpret.
_ADDRESS = re.compile(
    r"//(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[\da-fA-F:.]+(?:%\w+)?)\])"
    r"(?::(?P<port>\d{1,5}))?(?:/(?P<key>\w[\w.+-]*)?)?",
    re.ASCII,
)
_FORMS = {
    "ssh": "ssh://[USER@]HOST[:PORT]",
    "rpc": "rpc://HOST:PORT[/KEY]",
    "tracker": "tracker://HOST:PORT/KEY",
}


class Address(NamedTuple):
    place: str
    user: str
    host: str
    port: int  # 0 if left out
    key: str


def parse_address(scheme: str, detail: str) -> Address:
    if found := _ADDRESS.fullmatch(detail):
        user, host, ipv6, port, key = found.groups("")
        complete = {
            "ssh": not key,
            "rpc": port and not user,
            "tracker": port and key and not user,
        }
        if complete[scheme] and 0 < int(port or 1) < 1 << 16:
            return Address(f"{scheme}:{detail}", user, host or ipv6, int(port or 0), key)
    raise ValueError(f"on is {f'{scheme}:{detail}'!r}; write it as {_FORMS[scheme]}")
