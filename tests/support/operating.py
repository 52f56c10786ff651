"""A real run that listens on loopback, and the ways to reach it."""

import json
import re
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from .running import correlator, started, wait_until


class Run:
    def __init__(self, folder, process, env, skipped):
        self.folder, self.process, self.env = folder, process, env
        listening = lambda: re.search(r"listening at (\S+);", self.log()[skipped:])  # noqa: E731
        assert wait_until(listening, process), self.log()
        self.url = listening()[1]
        self.port = int(self.url.rpartition(":")[2])
        self.token_file = folder / "home" / "correlator" / f"http_127.0.0.1_{self.port}.token"
        self.token = env["CORRELATOR_TOKEN"] or self.token_file.read_text()
        assert wait_until(lambda: self.get("/health")["state"] == "running", process), self.log()

    def log(self):
        return (self.folder / "log.txt").read_text()

    def command(self, *arguments, **options):
        """A client command, which finds the run by itself."""
        return correlator(self.folder, *arguments, env=self.env, **options)

    def open(self, method, path, body=None, **headers):
        """The connection, with the request made. A header that is None is left out."""
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        headers = {name.replace("_", "-"): each for name, each in headers.items() if each}
        link = HTTPConnection("127.0.0.1", self.port)
        link.request(method, path, json.dumps(body) if type(body) is dict else body, headers)
        return link

    def request(self, method, path, body=None, **headers):
        with closing(self.open(method, path, body, **headers)) as link:
            response = link.getresponse()
            return response.status, response.read().decode()

    def call(self, method, path, body=None, status=200):
        got, text = self.request(method, path, body)
        assert got == status, text
        return json.loads(text)

    def get(self, path):
        return self.call("GET", path)

    def send(self, *events):
        return self.call("POST", "/events", "".join(json.dumps(each) + "\n" for each in events))

    def inject(self, file, text, status=200, **more):
        return self.call("POST", "/monitors", {"file": file, "text": text, **more}, status)

    def replace(self, file, text, status=200):
        return self.call("PUT", "/files", {"files": {file: text}}, status)

    def monitors(self):
        """By name, each with its listeners by name."""
        found = [
            each for context in self.get("/status")["contexts"] for each in context["monitors"]
        ]
        return {m["name"]: m | {"listeners": {e["name"]: e for e in m["listeners"]}} for m in found}

    def stop(self, status=0):
        self.call("POST", "/stop")
        assert self.process.wait() == status, self.log()


@contextmanager
def listening(folder, *arguments, token="", env=None, **options):
    env = {"XDG_STATE_HOME": str(folder / "home"), "CORRELATOR_TOKEN": token, **(env or {})}
    env["CORRELATOR_URL"] = ""
    log = folder / "log.txt"
    skipped = len(log.read_text()) if log.exists() else 0
    with started(
        folder, "run", *arguments, "--listen", "127.0.0.1:0", env=env, **options
    ) as process:
        yield Run(folder, process, env, skipped)
