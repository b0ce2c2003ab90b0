"""The one way to work on files that must not be left behind, and to replace a user's with them."""

import ctypes
import errno
import hashlib
import os
import platform
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from emll_tvm.processes import tidy_endings

# On a network file system, one computer does not see another's lock on a folder.
_PREFIX = f".emll-draft-{zlib.crc32(os.fsencode(platform.node())):08x}-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class DraftFolder:
    """It is locked while it is in use. So the next one can tell that its owner was killed."""

    def __init__(self, parent: Path | None = None) -> None:
        parent = parent or Path(tempfile.gettempdir())
        for other in parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if not other.is_symlink() and other.stat().st_uid == os.getuid():
                    with _locked(other):
                        shutil.rmtree(other)
        while True:  # another process may take a new folder for a dead one, before it is locked
            self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent)
            self.path = Path(self._folder.name)
            with suppress(BlockingIOError, FileNotFoundError), ExitStack() as lock:
                lock.enter_context(_locked(self.path, is_own=True))
                if self.path.exists():
                    self._lock = lock.pop_all()
                    return

    def close(self) -> None:
        with self._lock:  # or another process might remove it at the same time
            self._folder.cleanup()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def cached_file(name: str, source: bytes, write: Callable[[Path], object]) -> Path:
    """Written once for each `source`, into the user's cache, which may be deleted at any time."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "emll-tvm").absolute()
    file = cache / hashlib.sha256(source).hexdigest()[:16] / name
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as draft:
            write(draft)
    return file


@contextmanager
def _locked(folder: Path, is_own: bool = False) -> Iterator[None]:
    import fcntl  # which Windows lacks, and we must get far enough there to say so

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if not is_own or isinstance(error, BlockingIOError):  # some file systems have no locks
                raise
        yield
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a file or a folder, which takes the place of `path` once it is whole.

    It keeps the old one's mode, and goes where a symbolic link leads. Whoever has the old one
    mapped keeps its contents. A pipe, a device or a stream of ours is simply written to. What
    cannot be renamed over, such as a mount point, is overwritten once the draft is whole.
    """
    is_stream = Path(os.path.realpath(path.parent)) in (
        Path("/dev"),
        Path(f"/proc/{os.getpid()}/fd"),
    )
    if is_stream or (path.exists() and not (path.is_file() or path.is_dir())):
        yield path
        return
    target = Path(os.path.realpath(path))
    is_stuck = target.exists() and not os.access(target.parent, os.W_OK)
    with tidy_endings(), DraftFolder(None if is_stuck else target.parent) as folder:
        yield (draft := folder / "draft")
        with suppress(FileNotFoundError, PermissionError):
            old = target.stat()
            draft.chmod(stat.S_IMODE(old.st_mode))
            os.chown(draft, old.st_uid, old.st_gid)
        try:
            (_swap_folders if draft.is_dir() else _swap_files)(draft, target)
        except OSError as error:
            if not (is_stuck or error.errno == errno.EBUSY):
                raise
            _overwrite(draft, target)


def _swap_files(draft: Path, target: Path) -> None:
    with suppress(PermissionError), draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(target)


def _overwrite(draft: Path, target: Path) -> None:
    if not draft.is_dir():
        shutil.copyfile(draft, target)
        return
    for old in target.iterdir():
        (shutil.rmtree if old.is_dir() and not old.is_symlink() else os.unlink)(old)
    shutil.copytree(draft, target, symlinks=True, dirs_exist_ok=True)


def _swap_folders(draft: Path, target: Path) -> None:
    """In one step, if both exist, and libc and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename and not rename(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE):
        return
    aside = draft.with_name("replaced")
    try:
        if target.exists():
            target.rename(aside)
        draft.rename(target)
    finally:
        if aside.exists() and not target.exists():
            aside.rename(target)
