"""What emll_tvm raises, besides TypeError and ValueError for a bad argument."""


class Error(Exception):
    """The base of the errors below."""


class BuildError(Error):
    """A pack could not be built."""


class PackError(Error):
    """A pack is missing or damaged, or was built for another CPU."""


class UnsupportedError(Error):
    """The pack, or the CPU that it runs on, has no kernel for the call."""


class PlaceError(Error):
    """The place where a pack should run cannot be reached."""
