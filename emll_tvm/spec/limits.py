"""Sizes that Python and the C runtime must agree on."""

MAX_EXTENT = 2**31 - 1
MAX_THREADS = 256
CACHE_LINE = 64
