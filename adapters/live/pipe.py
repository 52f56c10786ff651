"""Standard input, a named pipe or an inherited descriptor, read as its bytes come."""

import fcntl
import os
import select
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...runtime.errors import ConfigError
from ..settings import descriptor_of, source_name
from .transport import Received, Transport

_READ_BYTES = 128 << 10


class Pipe(Transport):
    outages = ()
    is_stream = can_recall = True
    can_resend = False

    _descriptor: int | None = None

    def open(self, positions: Mapping[str, Any]) -> None:
        self._begins, self._has_ended = True, False
        inherited = descriptor_of(self.source)
        # To be a writer too keeps a named pipe from ending when its last real writer leaves.
        access = os.O_RDWR if self.source.follow else os.O_RDONLY
        try:
            if inherited is None:
                self._descriptor = os.open(self.source.path, access | os.O_NONBLOCK)
            else:
                self._descriptor = os.dup(inherited)
        except OSError as error:
            raise ConfigError(f"cannot read {source_name(self.source)}: {error.strerror}") from None
        self._poll = select.poll()
        self._poll.register(self._descriptor, select.POLLIN)
        with suppress(AttributeError, OSError):  # only Linux can, and only for a real pipe
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, 2 * _READ_BYTES)

    def read(self, timeout: float) -> Received | None:
        assert self._descriptor is not None
        if self._has_ended:
            raise EOFError
        if not self._poll.poll(timeout * 1000):
            return None
        data = os.read(self._descriptor, _READ_BYTES)
        begins, self._begins, self._has_ended = self._begins, False, not data
        return Received(data, begins=begins, ends=self._has_ended)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
