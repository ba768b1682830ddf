"""Holds more lines than fit in memory, for as long as anything refers to them."""

import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile

from ecp_tools.model.errors import explaining_os_errors

_BYTES_IN_MEMORY = 8 << 20
_BYTES_PER_READ = 1 << 18


class Spool:
    """Lines that are written once, and can be read any number of times."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with explaining_os_errors("write to a temporary file (TMPDIR names the place)"):
            for line in lines:  # `writelines` would keep them all in memory until its end
                self._file.write(line)

    def __iter__(self) -> Iterator[bytes]:
        position = 0
        while True:
            self._file.seek(position)
            lines = self._file.readlines(_BYTES_PER_READ)
            if not lines:
                return
            position = self._file.tell()
            yield from lines
