"""What a live source says of itself, on its own channel."""

from .events import Notice


class SourceDown(Notice):
    """The source with this name in the config cannot be reached. It is tried again and again."""

    source: str
    cause: str


class SourceUp(Notice):
    """A source that was down is being read again."""

    source: str
