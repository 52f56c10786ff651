"""Picks the feed that an app's sources need."""

from ...adapters.settings import kind_of
from ...persistence.stored_log import has_records
from ..coordinating.launch import Launch
from .feed import Feed, is_live_position
from .file_feed import FileFeed


def open_feed(launch: Launch, saved: bytes | None) -> Feed:
    """A state that has had live input stays with the feed that knows its positions and its log."""
    if launch.replay is not None:
        from .replay_feed import ReplayFeed

        return ReplayFeed(launch, saved, launch.replay)
    if (
        launch.record is not None
        or launch.speed is not None
        or launch.app.response_channels
        or any(kind_of(source) != "finite file" for source in launch.app.sources.values())
        or (saved is not None and is_live_position(saved))
        or (launch.log_folder is not None and launch.log_folder.exists())
        or (launch.snapshots is not None and has_records(launch.snapshots))
    ):
        from .live_feed import LiveFeed

        return LiveFeed(launch, saved)
    return FileFeed(launch, saved)
