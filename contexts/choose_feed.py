"""Picks the feed that an app's sources need."""

from .feeds import Feed
from .file_feed import FileFeed
from .launch import Launch


def open_feed(launch: Launch, saved: bytes | None) -> Feed:
    return FileFeed(launch, saved)
