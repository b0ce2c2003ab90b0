"""An emll_context at a place, and the lifetime of what is allocated there."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from ctypes import c_void_p

import numpy as np

from emll_tvm.errors import PlaceError
from emll_tvm.places.local import Local
from emll_tvm.places.place import Argument, Descriptor, Link, Place, Prepared
from emll_tvm.spec.structs import Options


class Session:
    def __init__(
        self,
        place: Place,
        threads: int,
        cores: int,
        recipe: str | None,
        disable: Iterable[str],
        gpu: int = 0,
    ) -> None:
        texts = {
            Options.kernels: place.kernels,
            Options.recipe: recipe and recipe.encode(),
            Options.disable: ",".join(disable).encode(),
        }
        links = [
            Link(f.offset, np.frombuffer(text + b"\0", "u1")) for f, text in texts.items() if text
        ]
        context = c_void_p()
        try:
            place.call(
                "emll_create",
                Descriptor(Options(threads=threads, cores=cores, gpu=gpu), links),
                context,
            )
        except BaseException:
            place.close()
            raise
        self._place, self._context = place, context.value or 0
        self.is_local = isinstance(place, Local)
        self._lock = threading.RLock()  # the garbage collector may call `free` from inside it
        self._calls: list[None] = []  # an item for each that is running: a count without a lock
        self._closed = False
        self._handles: dict[int, str] = {}
        self._unwanted: list[int] = []

    def call(self, function: str, *arguments: Argument) -> None:
        """Passes the context first."""
        self.run(self._place.call, function, self._context, *arguments)

    def call_plain(self, function: str, *arguments: Argument) -> None:
        """For a function that takes no context."""
        self.run(self._place.call, function, *arguments)

    def prepare(self, function: str, descriptor: Descriptor, source: int, target: int) -> Prepared:
        """See `Place.prepare`. Call the result through `run`."""
        return self._place.prepare(function, self._context, descriptor, source, target)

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

    def create(self, function: str, descriptor: Descriptor, free_function: str) -> int:
        """Calls function(context, descriptor, &handle). `free` or `close` ends the handle."""
        handle = c_void_p()
        self.call(function, descriptor, handle)
        self._handles[handle.value or 0] = free_function
        return handle.value or 0

    def free(self, handle: int) -> None:
        """The garbage collector may call this in the middle of a request, so a running call does
        the work when it ends."""
        self._unwanted.append(handle)
        self._tidy_if_idle()

    def close(self) -> None:
        self._closed = True
        self._tidy_if_idle()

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
