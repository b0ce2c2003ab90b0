"""An emll_context at a place, and the lifetime of what is allocated there."""

import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from ctypes import c_void_p
from typing import SupportsIndex

from emll_tvm.api import checks
from emll_tvm.api.arrays import Output, c_string
from emll_tvm.errors import PlaceError
from emll_tvm.places.local import Local
from emll_tvm.places.names import open_place
from emll_tvm.places.place import Argument, Descriptor, Place, PlainRunner, Reads, Runner
from emll_tvm.spec.headers import Struct, struct
from emll_tvm.spec.limits import MAX_THREADS
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.structs import CORES, GPUS
from emll_tvm.spec.types import Array


def open_session(
    manifest: Manifest,
    threads: int | None,
    cores: str,
    on: str,
    gpu: str | None,
    recipe: str | None,
    disable: str | Iterable[str],
) -> "Session":
    """The arguments are those of `load`."""
    checks.require("threads", threads, SupportsIndex | None, "an integer")
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"threads is {threads}; it can be 1 to {MAX_THREADS}, or None for all")
    checks.require("on", on, str | None, "a string")
    checks.require("recipe", recipe, str | None, "a string")
    kind = CORES[checks.one_of("cores", cores, CORES)]
    api = 0 if gpu is None else GPUS[checks.one_of("gpu", gpu, GPUS)]
    features = [disable] if isinstance(disable, str) else list(disable or ())
    place = open_place(manifest, "local" if on is None else on, bool(gpu))
    return Session(place, recipe, features, threads=int(threads or 0), cores=kind, gpu=api)


class Session:
    def __init__(
        self, place: Place, recipe: str | None = None, disable: Iterable[str] = (), **numbers: int
    ) -> None:
        """The arguments are the fields of emll_options."""
        texts = {"recipe": (recipe or "").encode(), "disable": ",".join(disable).encode()}
        strings = {k: c_string(v) for k, v in (texts | {"kernels": place.kernels}).items() if v}
        options, context = struct("emll_options")(**numbers), c_void_p()
        try:
            place.call("emll_create", Descriptor(options, strings), context)
        except BaseException:
            place.close()
            raise
        self._place, self._context = place, context.value or 0
        self.is_local = isinstance(place, Local)
        self.shares_files = place.shares_files
        self._lock = threading.RLock()  # the garbage collector may call `free` from inside it
        self._calls: list[None] = []  # an item for each that is running: a count without a lock
        self._closed = False
        self._handles: dict[int, str] = {}
        self._unwanted: list[int] = []

    def call(self, function: str, *arguments: Argument) -> None:
        """Passes the context first."""
        self.run(self._place.call, function, self._context, *arguments)

    def call_into(
        self, function: str, desc: Struct, reads: Reads, *further: Argument, **outputs: Output
    ) -> Array:
        """Calls function(context, &desc, *further), and returns the array of the first output.

        `reads` and `outputs` are named after the pointers of `desc`. A failure changes no output.
        """
        writes = {name: output.dense for name, output in outputs.items()}
        self.call(function, Descriptor(desc, reads, writes), *further)
        for output in outputs.values():
            if output.dense is not output.array:
                output.array[...] = output.dense
        return next(iter(outputs.values())).array

    def call_plain(self, function: str, *arguments: Argument) -> None:
        """For a function that takes no context."""
        self.run(self._place.call, function, *arguments)

    def runner(self, prepared: int) -> Runner:
        """Call the result through `run`, like that of `plain_runner`."""
        return self._place.runner(prepared)

    def plain_runner(self, template: Descriptor) -> PlainRunner:
        return self._place.plain_runner(self._context, template)

    def run(self, call: Callable[..., None], *arguments: object) -> None:
        """`close` waits for no call, but frees nothing under one.

        A call is counted before it looks at `_closed`, and `close` sets that before it looks at the
        count, so at least one of them sees the other.
        """
        self._calls.append(None)
        try:
            if self._closed:
                raise ValueError("the pack is closed")
            call(*arguments)
        finally:
            self._leave()

    def create(
        self, function: str, descriptor: Descriptor, owner: object, free: str = "emll_free_weights"
    ) -> int:
        """Calls function(context, descriptor, &handle), and returns the handle.

        The C function `free` ends the handle when `owner` is collected or the session is closed.
        """
        written = c_void_p()

        def call_and_note() -> None:  # as one call, so that `close` cannot come between the two
            self._place.call(function, self._context, descriptor, written)
            self._handles[written.value or 0] = free

        self.run(call_and_note)
        weakref.finalize(owner, self.free, handle := written.value or 0)
        return handle

    def free(self, handle: int) -> None:
        """The garbage collector may call this in the middle of a request, so a running call does
        the work when it ends."""
        self._unwanted.append(handle)
        self._tidy_if_idle()

    def close(self) -> None:
        self._closed = True
        self._tidy_if_idle()

    def __reduce__(self) -> str:
        raise TypeError(
            "a loaded pack and its layers cannot be copied or pickled: load the pack again, and "
            "pass layers on with save_layers and load_layers"
        )

    def _tidy_if_idle(self) -> None:
        if not self._calls:
            self._calls.append(None)
            self._leave()

    def _leave(self) -> None:
        """Ends a call. The last one to end after `close` frees everything."""
        try:
            if self._unwanted and not self._closed:
                self._free_unwanted()
        finally:
            self._calls.pop()
            if self._closed:
                self._destroy_if_idle()

    def _destroy_if_idle(self) -> None:
        with self._lock:
            context = 0 if self._calls else self._context
            self._context -= context
        if context:
            self._unwanted.extend(self._handles)
            self._free_unwanted()
            with suppress(PlaceError):
                self._place.call("emll_destroy", context)
            self._place.close()

    def _free_unwanted(self) -> None:
        # A stopped agent has freed everything, and another thread may empty the list first.
        while self._unwanted:
            with suppress(PlaceError, IndexError):
                handle = self._unwanted.pop()
                if function := self._handles.pop(handle, None):
                    self._place.call(function, handle)
