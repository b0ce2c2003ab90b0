"""Names from a user's model, which may hold any characters."""

_LONGEST = 100


def shown(name: str) -> str:
    """Quoted and shortened, for a message."""
    return repr(name if len(name) <= _LONGEST else name[:_LONGEST] + "...")


def printable(name: str) -> str:
    """For a table, with nothing that a terminal would act on."""
    return name if name.isprintable() else repr(name)[1:-1]
