"""A file's model in the daemon: held while this object lives, and found or loaded again when the daemon loses it."""

import mmap
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from .._connection import INFER, Connection
from .._errors import Error, Invalid, NotFound
from .._wire import Array, Lists, Port, Type
from ._errors import error, translate, unsupported
from ._file import Contents, Data, read_contents

PATIENCE = 30  # seconds for a daemon to come back, of which systemd takes 2
MAX_HOLDS = 4  # for one run, which each reload in a row may cost one
MAX_COMPANIONS = 127


class Hold(NamedTuple):
    connection: Connection  # the hold ends with it
    strings: tuple[str]  # the model's name and its version's serial, as infer takes them
    numbers: tuple[int]
    outputs: tuple[Port, ...]


def stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def copy_to_memory(file: BinaryIO | bytes) -> BinaryIO:
    """It reads by position, since threads and forked children share a file's offset."""
    copy = open(os.memfd_create("xnnd-model"), "wb")  # noqa: SIM115
    if isinstance(file, bytes):
        copy.write(file)
        copy.flush()
        return copy
    done = 0
    while count := os.sendfile(copy.fileno(), file.fileno(), done, 1 << 30):
        done += count
    return copy


def escapes(path: str, folders: Sequence[str]) -> bool:
    target = os.path.realpath(path)
    return not any(target.startswith(os.path.join(os.path.realpath(folder), "")) for folder in folders)


class Model:
    """Files stay open, so they may be deleted or replaced. `folder` has the external data, if there is any."""

    def __init__(
        self, source: str | bytes, folder: str | None, n_threads: int, fixed: Mapping[tuple[str, str], int]
    ) -> None:
        self._files: dict[str, tuple[BinaryIO, tuple[int, int]]] = {}  # by the names that the daemon is told
        self._bytes = source if isinstance(source, bytes) else None
        self._label = "the model" if isinstance(source, bytes) else source
        self._n_threads = n_threads
        self._idle: list[Connection] = []  # threads take one each, and so run side by side
        if isinstance(source, bytes):
            self.contents = self._read(source, fixed)
        else:
            # Not abspath(), which drops "link/.." from a path, and so may name another file.
            self.contents = self._read_file(str(Path(source).absolute()), fixed)
        if len(self.contents.companions) > MAX_COMPANIONS:
            raise unsupported(f"external data in more than {MAX_COMPANIONS} files; save it in one")
        if folder is not None:
            self._open_companions(folder)
        self.hold = self._take_hold(patience=0)

    def __del__(self) -> None:
        for file, _ in self._files.values():
            file.close()

    def _open(self, name: str, path: str) -> BinaryIO:
        try:
            # Opening a FIFO must not wait for a writer.
            file = open(path, "rb", 0, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))  # noqa: SIM115
        except FileNotFoundError:
            raise
        except OSError as cause:
            raise error("Fail", f"cannot read {path}: {cause.strerror}") from None
        self._files[name] = file, stamp(file)
        return file

    def _open_companions(self, folder: str) -> None:
        """A link may also lead to where the model's own does, as in a model hub's cache."""
        folders = [folder, *(os.path.dirname(os.path.realpath(path)) for path in self._files)]
        for name in self.contents.companions:
            path = os.path.join(folder, name)
            if escapes(path, folders):
                raise error("Fail", f'"{name}" links to a file that is not beside {self._label}')
            with suppress(FileNotFoundError):  # the daemon says so if it needs the file
                self._open(name, path)

    def _read_file(self, path: str, fixed: Mapping[tuple[str, str], int]) -> Contents:
        try:
            file = self._open(path, path)
        except FileNotFoundError:
            raise error("NoSuchFile", f"cannot load {self._label}: the file does not exist") from None
        if not stamp(file)[0]:
            return self._read(b"", fixed)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return self._read(data, fixed)

    def _read(self, data: Data, fixed: Mapping[tuple[str, str], int]) -> Contents:
        if data[4:8] == b"ORTM":
            raise unsupported(f"the ORT format, which {self._label} has; use the .onnx file that it was made from")
        try:
            return read_contents(data, fixed)
        except (ValueError, IndexError):
            raise error("InvalidProtobuf", f"{self._label} is not an ONNX file, or is cut short") from None

    def _check_unchanged(self) -> None:
        for name, (file, then) in self._files.items():
            if stamp(file) != then:
                raise error("Fail", f"{name} was overwritten, and xnnd no longer has this session's model")

    def _ask_to_hold(self, connection: Connection, in_memory: bool) -> Lists:
        names, files = list(self._files), [file for file, _ in self._files.values()]
        with ExitStack() as stack:
            if in_memory:
                files = [stack.enter_context(copy_to_memory(file)) for file in files]
            if self._bytes is not None:
                names, files = ["", *names], [stack.enter_context(copy_to_memory(self._bytes)), *files]
            fds = [file.fileno() for file in files]
            return connection.call(Type.HOLD, None, tuple(names), numbers=(self._n_threads,), fds=fds).lists

    def _take_hold(self, patience: float) -> Hold:
        connection = Connection(None, patience)
        self._check_unchanged()
        try:
            try:
                lists = self._ask_to_hold(connection, in_memory=False)
            except Invalid:  # the daemon reads no other files of those who may not load
                lists = self._ask_to_hold(connection, in_memory=True)
        except Error as cause:
            raise translate(cause) from cause
        self._check_unchanged()
        return Hold(connection, (lists.text,), (lists.numbers[0],), lists.outputs)

    def run(self, inputs: Sequence[tuple[str, Array]], options: Any) -> list[Array]:
        """All the outputs."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(None, PATIENCE)
        try:
            if options is None:
                return self._run(connection, inputs)
            return self._run_until_terminated(connection, inputs, options)
        finally:
            if connection.patience:  # it has not been interrupted
                self._idle.append(connection)

    def _run(self, connection: Connection, inputs: Sequence[tuple[str, Array]]) -> list[Array]:
        """Threads that lose the model together each take a hold, and the last one stays."""
        n_holds = 0
        while True:
            hold = self.hold
            try:
                return connection.call(INFER, None, hold.strings, inputs, 0, hold.numbers).arrays
            except Error as cause:
                if not isinstance(cause, NotFound) or n_holds == MAX_HOLDS:
                    raise translate(cause) from cause
            if hold is self.hold:
                self.hold = self._take_hold(PATIENCE)
            n_holds += 1

    def _run_until_terminated(
        self, connection: Connection, inputs: Sequence[tuple[str, Array]], options: Any
    ) -> list[Array]:
        interrupts = getattr(options, "interrupts", [])  # ONNX Runtime's own options have none
        interrupts.append(connection.interrupt)
        try:
            if not options.terminate:
                return self._run(connection, inputs)
        except Error:
            if connection.patience:
                raise
        finally:
            interrupts.remove(connection.interrupt)
            if options.terminate:  # another thread may be about to interrupt it, so no later run may get it
                connection.interrupt()
        raise error("Fail", "the run was ended by its options' terminate flag")
