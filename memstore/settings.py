"""The `[memstore]` table of a config."""

from typing import Annotated

import msgspec

DEFAULT_MAX_BYTES = 64 << 30


class Preload(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    key: str = "key"
    value: str | None = None


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    path: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    sync: bool = False
    max_bytes: Annotated[int, msgspec.Meta(ge=1 << 20, le=1 << 44)] = DEFAULT_MAX_BYTES
    preload: dict[str, str | Preload] = {}
