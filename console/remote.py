"""The commands that talk to a run which listens: `inject`, `status` and the rest."""

import argparse
import gzip
import json
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from importlib.util import decode_source
from itertools import count
from pathlib import Path
from typing import Any

from ..runtime.errors import ConfigError, CorrelatorError, printable, suggest
from . import reports
from .assignments import assignments
from .client import Client

Arguments = argparse.Namespace

_PIECE = 128 << 10
_DROPPED = b'{"type":"correlator.Dropped"'
_VALUE = "a VALUE is JSON, or else text"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, name = parser.add_argument, parser.prog.split()[-1]
    if name == "inject":
        add("file", metavar="FILE.py", type=Path)
        add("--param", action="append", default=[], metavar="NAME=VALUE", help=_VALUE)
    elif name == "replace":
        add("files", metavar="FILE.py", type=Path, nargs="+", help="several change together")
    elif name in ("remove", "set"):
        add("monitor", metavar="MONITOR")
    elif name == "send":
        add("file", metavar="FILE", help="in any format that --input takes; - is standard input")
        add("--channel", help="default: the default channel, or the only one that input comes on")
        add("--format", help="such as csv or xml.gz; default: by the suffix")
    elif name == "receive":
        add("--channel", action="append", help="default: all. Repeat it for several")
    elif name == "inspect":
        add("monitor", metavar="MONITOR", nargs="?", help="show its instances")
        add("key", metavar="KEY", nargs="?", help="show the session of this key")
        add("--store", metavar="TABLE", nargs="?", const="", help="show its rows, or the tables")
        add("--prefix", default="", help="only rows whose key starts with this")
    elif name == "watch":
        add("--interval", type=float, default=1.0, metavar="SECONDS")
    elif name == "scenario":
        add("action", choices=["list", "create", "edit", "delete"], nargs="?", default="list")
        add("scenario", metavar="SCENARIO", nargs="?")
        add("instance", metavar="INSTANCE", nargs="?")
    elif name == "page":
        add("--print", action="store_true", help="print the address, which holds the token")
    if name in ("set", "scenario"):
        add("param", metavar="NAME=VALUE", nargs="+" if name == "set" else "*", help=_VALUE)
    if name in ("inject", "replace"):
        add("--as", dest="path", metavar="PATH", help="its path in the app's folder")
    if name in ("inject", "remove", "set", "inspect", "scenario"):
        add("--context", help="needed only if several would do")
    if name in ("inspect", "scenario"):
        add("--limit", type=int, metavar="N", help="list at most this many")
    if name in ("receive", "watch"):
        add("--count", type=int, metavar="N", help="end after this many lines")
    if name not in ("receive", "snapshot", "stop", "page"):
        add("--json", action="store_true", help="print JSON")
    add("--url", help="default: CORRELATOR_URL, or the only run of yours that is listening")


def main(arguments: Arguments) -> int:
    return _COMMANDS[arguments.command](Client(arguments.url), arguments) or 0


def _inject(client: Client, arguments: Arguments) -> None:
    ((file, text),) = _texts([arguments.file], arguments.path).items()
    body = {"file": file, "text": text, "params": assignments(arguments.param)}
    changed = client.call("POST", "monitors", body=body | {"context": arguments.context})
    _report(arguments, changed, reports.change, f"injected {file}")


def _replace(client: Client, arguments: Arguments) -> None:
    files = _texts(arguments.files, arguments.path)
    changed = client.call("PUT", "files", body={"files": files})
    _report(arguments, changed, reports.change, f"replaced {', '.join(files)}")


def _remove(client: Client, arguments: Arguments) -> None:
    changed = client.call("DELETE", "monitors", arguments.monitor, context=arguments.context)
    _report(arguments, changed, reports.change, "removed")


def _set(client: Client, arguments: Arguments) -> None:
    params = assignments(arguments.param)
    path, context = ("monitors", arguments.monitor), arguments.context
    changed = client.call("PATCH", *path, body={"params": params}, context=context)
    _report(arguments, changed, reports.change, f"set {', '.join(params)}")


def _send(client: Client, arguments: Arguments) -> int:
    from ..adapters.settings import SourceSettings, format_of

    file = arguments.file
    form = format_of(SourceSettings(path=file, format=arguments.format))
    if ":" in form.name or form.name == "log":
        raise ConfigError(f"the format {form.name} needs a source in the app, and cannot be sent")
    if file != "-" and not Path(file).exists():
        raise ConfigError(f"{file}: no such file")
    query = {"channel": arguments.channel, "name": "standard input" if file == "-" else file}
    query["format"], body = form.name, _pieces(file, form.gzip)
    with client.request("POST", ["events"], query, body, "application/octet-stream") as response:
        taken = json.load(response)
    _report(arguments, taken, reports.taken)
    return 3 if taken["errors"] else 0


def _receive(client: Client, arguments: Arguments) -> None:
    left, rest = arguments.count, b""
    with client.request("GET", ["events"], {"channel": arguments.channel}) as response:
        print(f"receiving from {client.url}", file=sys.stderr, flush=True)
        while left != 0 and (piece := response.read1(_PIECE)):
            *lines, rest = (rest + piece).split(b"\n")
            for line in [line for line in lines if line.startswith(_DROPPED)]:
                lines.remove(line)
                missed = json.loads(line)["count"]
                print(f"correlator: fell behind, and missed {missed:,} event(s)", file=sys.stderr)
            if left is not None:
                lines, left = lines[:left], max(0, left - len(lines))
            sys.stdout.buffer.write(b"\n".join([*lines, b""]))
            sys.stdout.flush()


def _status(client: Client, arguments: Arguments) -> None:
    _report(arguments, client.call("GET", "status"), reports.status)


def _inspect(client: Client, arguments: Arguments) -> None:
    monitor, context, limit = arguments.monitor, arguments.context, arguments.limit
    if arguments.store == "":
        _report(arguments, client.call("GET", "store"), iter)
    elif arguments.store is not None:
        rows = client.call("GET", "store", arguments.store, prefix=arguments.prefix, limit=limit)
        _report(arguments, rows, reports.rows)
    elif monitor is not None:
        query = {"key": arguments.key, "context": context, "limit": limit}
        found = client.call("GET", "monitors", monitor, "instances", **query)
        if not found and arguments.key is not None:
            raise CorrelatorError(f"{monitor} has no session with the key {arguments.key!r}")
        _report(arguments, found, reports.instances)
    else:
        contexts = {each["name"]: each for each in client.call("GET", "status")["contexts"]}
        if context is not None and context not in contexts:
            raise ConfigError(f"the run has no context {context!r}{suggest(context, contexts)}")
        wanted = [each for name, each in contexts.items() if context in (None, name)]
        _report(arguments, wanted, reports.monitors)


def _watch(client: Client, arguments: Arguments) -> None:
    before = None
    for number in count() if arguments.count is None else range(arguments.count):
        time.sleep(max(0.0, arguments.interval) if number else 0)
        run = client.call("GET", "status")
        _report(arguments, run, reports.watched, before)
        before = run


def _snapshot(client: Client, arguments: Arguments) -> None:
    client.call("POST", "snapshot")
    print("took a snapshot")


def _stop(client: Client, arguments: Arguments) -> None:
    client.call("POST", "stop")
    with suppress(CorrelatorError, OSError):  # so that the next run finds the port free
        for _ in range(100):
            client.call("GET", "health")
            time.sleep(0.03)
    print("stopped")


def _scenario(client: Client, arguments: Arguments) -> None:
    action, name, instance = arguments.action, arguments.scenario, arguments.instance
    if action == "list":
        found = client.call("GET", "scenarios", limit=arguments.limit)
        if name is not None and name not in (names := [each["name"] for each in found]):
            raise ConfigError(f"no scenario named {name!r} is running{suggest(name, names)}")
        _report(arguments, [e for e in found if name in (None, e["name"])], reports.scenarios)
        return
    if instance is None:
        raise ConfigError(f"write: correlator scenario {action} SCENARIO INSTANCE")
    method = {"create": "POST", "edit": "PATCH", "delete": "DELETE"}[action]
    body = None if action == "delete" else {"params": assignments(arguments.param)}
    path = "scenarios", name, "instances", instance
    done = client.call(method, *path, body=body, context=arguments.context)
    _report(arguments, done, lambda _: [f"{action.removesuffix('e')}ed {instance}"])


def _page(client: Client, arguments: Arguments) -> None:
    import webbrowser
    from html import escape
    from tempfile import NamedTemporaryFile
    from urllib.parse import quote

    client.call("GET", "status")
    address = f"{client.url}/#token={quote(client.token or '')}"
    if not arguments.print:
        # By way of a private file, since any user can read the arguments of a browser's process.
        with NamedTemporaryFile("w", suffix=".html") as file:
            file.write(f'<meta http-equiv="refresh" content="0;url={escape(address)}">')
            file.flush()
            if webbrowser.open(Path(file.name).as_uri()):
                print(f"opening {client.url}; if no page comes, add --print", flush=True)
                return time.sleep(5)
    print(address)


def _report(arguments: Arguments, data: Any, words: Callable[..., Any], *more: Any) -> None:
    for line in [json.dumps(data)] if arguments.json else words(data, *more):
        print(printable(line), flush=True)


def _texts(files: list[Path], path: str | None) -> dict[str, str]:
    if path is not None and len(files) > 1:
        raise ConfigError("--as goes with one file")
    texts = {}
    for file in files:
        try:
            texts[path or file.name] = decode_source(file.read_bytes())
        except (OSError, SyntaxError, ValueError) as error:
            raise ConfigError(f"{file}: {getattr(error, 'strerror', error)}") from None
    if len(texts) < len(files):
        raise ConfigError("two of the files have one name; replace each with --as")
    return texts


def _pieces(file: str, is_gzip: bool) -> Iterator[bytes]:
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as opened:
            stream: Any = gzip.open(opened) if is_gzip else opened  # noqa: SIM115
            yield from iter(lambda: stream.read1(_PIECE), b"")
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{file}: {getattr(error, 'strerror', None) or error}") from None


_COMMANDS: dict[str, Callable[[Client, Arguments], int | None]] = {
    "inject": _inject,
    "replace": _replace,
    "remove": _remove,
    "set": _set,
    "send": _send,
    "receive": _receive,
    "status": _status,
    "inspect": _inspect,
    "watch": _watch,
    "snapshot": _snapshot,
    "stop": _stop,
    "scenario": _scenario,
    "page": _page,
}
