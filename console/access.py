"""The token of a listening run, and how the client commands find both.

Each run keeps a file that is named for its address, and locked for as long as the run lives.
"""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from ..runtime.errors import ConfigError

TOKEN_VARIABLE, URL_VARIABLE = "CORRELATOR_TOKEN", "CORRELATOR_URL"

_SAME_AS = {"localhost": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def given_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{TOKEN_VARIABLE} may hold only printable ASCII characters")
    return token or None


def new_token() -> str:
    return secrets.token_urlsafe(32)


@contextmanager
def announced(url: str, token: str | None) -> Iterator[Path]:
    """`token` is None if it came from the environment, from which it is not copied."""
    file = _file_of(url)
    with ExitStack() as stack:
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = file.with_suffix(f".{secrets.token_hex(4)}")
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, (token or "").encode())
            draft.replace(file)
            stack.callback(file.unlink, missing_ok=True)
        except OSError as error:
            if token is not None:
                raise ConfigError(
                    f"cannot write the token to {file}: {error.strerror}; set {TOKEN_VARIABLE}"
                ) from None
        yield file


def find_url(given: str | None) -> str:
    if url := given or os.environ.get(URL_VARIABLE):
        return url if "://" in url else f"http://{url}"
    urls = [_url_of(file) for file in sorted(_folder().glob("*.token")) if _read(file) is not None]
    if not urls:
        raise ConfigError("no run is listening; start one with --listen, or give its --url")
    if len(urls) > 1:
        raise ConfigError(f"several runs are listening; give the --url of {' or '.join(urls)}")
    return urls[0]


def exact(url: str) -> str:
    """localhost may lead to ::1 first, where another user can listen on the port of our run."""
    parts, file = urlsplit(url), _file_of(url)
    is_ours = parts.scheme == "http" and parts.hostname == "localhost" and _read(file) is not None
    return _url_of(file) + parts.path if is_ours else url


def find_token(url: str) -> str | None:
    """A token from a file goes only to the address that it was made for."""
    return given_token() or _read(_file_of(url)) or None


def _read(file: Path) -> str | None:
    """None unless its run is alive."""
    with suppress(OSError), file.open() as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return opened.read()
    return None


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "correlator")


def _file_of(url: str) -> Path:
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    return _folder() / f"{parts.scheme}_{_SAME_AS.get(host, host)}_{port}.token"


def _url_of(file: Path) -> str:
    scheme, _, address = file.stem.partition("_")
    host, _, port = address.rpartition("_")
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
