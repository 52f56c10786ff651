"""kill -9 and a broker's restart, while events keep coming."""

import json
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.client import HTTPException
from itertools import count

from support.brokers import post, service, wait_for_log
from support.live import line, live, notes, shop
from support.running import kill_all, rows, wait_until
from support.servers import free_port

BATCH = 20


class Load:
    """Calls `send` with batch after batch of orders, each until it says that it was taken."""

    def __init__(self, send):
        self.taken, self._send, self._over = 0, send, threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def _work(self):
        for n in count():
            lines = [line("Order", str(n * BATCH + k)) for k in range(BATCH)]
            while not self._send(n, lines):
                self._over.wait(0.01)
            self.taken += BATCH
            if self._over.wait(0.01):
                return

    def finish(self):
        """The notes that must be in the output."""
        self._over.set()
        self._thread.join()
        return [f"order {n}" for n in range(self.taken)]


def orders(folder):
    return [each for each in notes(folder) if each.startswith("order")]


def take_more(run):
    target = len(orders(run.folder)) + 5 * BATCH
    run.until(lambda: len(orders(run.folder)) > target)


@contextmanager
def after_kills(folder, start_load, *moments):
    """The last run and the load. Each run before it is killed once its moment has come."""
    load = None
    for moment in (*moments, None):
        with live(folder) as run:
            load = load or start_load(run)
            take_more(run)
            if moment is None:
                yield run, load
            else:
                moment(run)


def restart_of(broker):
    def restart(run):
        with broker.down():
            run.expect("SourceDown shop")
        run.expect("SourceUp shop")
        take_more(run)

    return restart


def test_http_with_keys_loses_and_doubles_nothing_in_or_out(tmp_path):
    port, trap, answered = free_port(), [], []

    def send(n, lines):
        """As a client whose answers get lost, it sends the batch before again too."""
        try:
            for key, body in [*answered[-1:], (str(n), "".join(lines))]:
                if post(port, body, Idempotency_Key=key)[0] != 202:
                    return False
        except OSError, HTTPException:
            return False
        answered.append((key, body))
        return True

    def answer(request):
        if trap:
            kill_all(trap.pop())
        return 200, {}

    def during_a_delivery(run):
        trap.append(run.process)
        run.process.wait()

    with service(answer) as server:
        sink = f'[sinks.web]\nurl = "{server.url}"'
        shop(tmp_path, f'url = "http://127.0.0.1:{port}"', interval="0.1s", more=sink)
        with after_kills(tmp_path, lambda _: Load(send), take_more, during_a_delivery) as (
            run,
            load,
        ):
            expected = load.finish()
            assert post(port, answered[0][1], Idempotency_Key="0")[1]["repeated"]
            run.stop()
    assert notes(tmp_path) == expected
    by_key = {each.headers["idempotency-key"]: each.body for each in server.requests}
    assert len(by_key) < len(server.requests)
    assert [f"order {row['id']}" for row in rows(b"".join(by_key.values()))] == expected


def test_a_call_that_a_crash_repeats_has_one_key_and_one_response(tmp_path):
    port, trap = free_port(), []

    def answer(request):
        if request.path == "/5" and trap:
            wait_until(lambda: "payment 4" in notes(tmp_path))
            kill_all(trap.pop())
        return 200, {"id": request.path[1:]}

    with service(answer) as server:
        sink = f"""[sinks.bank]
        url = "{server.url}/{{id}}"
        events = ["Charge"]
        response = "monitors:Payment"
        """
        shop(tmp_path, f'url = "http://127.0.0.1:{port}"', interval="1h", more=sink)
        with (tmp_path / "monitors.py").open("a") as monitors:
            monitors.write(
                "\n    @on(Order)\n    def charge(self, order):\n"
                "        self.emit(Charge(order.id))\n"
                "\nclass Charge(Event):\n    id: str\n"
            )
        app = tmp_path / "app.toml"
        app.write_text(app.read_text().replace('"out.jsonl"', '"out.jsonl"\nevents = ["Note"]'))
        with live(tmp_path) as run:
            wait_for_log(run, "listening")
            trap.append(run.process)
            post(port, "".join(line("Order", str(n)) for n in range(10)))
            run.process.wait()
        with live(tmp_path) as run:
            run.expect("payment 9")
            run.stop()
    assert notes(tmp_path) == [f"{kind} {n}" for kind in ("order", "payment") for n in range(10)]
    calls = Counter((each.path, each.headers["idempotency-key"]) for each in server.requests)
    assert len(calls) == 10 and calls.total() == 16


def test_mqtt_loses_nothing_in_or_out(tmp_path, mosquitto):
    place = f'url = "{mosquitto.url}"\ntopic = '
    more = f'grace = 0.1\n[sinks.broker]\n{place}"notes"'
    shop(tmp_path, f'{place}"orders"', interval="0.1s", more=more)

    def start_load(run):
        wait_for_log(run, "subscribed")
        return Load(lambda _, lines: [client.publish("orders", each, 1) for each in lines])

    def published():
        return {f"{row['what']} {row['id']}" for row in (json.loads(each) for _, each in got)}

    with ExitStack() as stack:
        client, got = map(stack.enter_context, [mosquitto.client(), mosquitto.subscribed("notes")])
        with after_kills(tmp_path, start_load, restart_of(mosquitto), take_more) as (run, load):
            expected = set(load.finish())
            run.until(lambda: expected <= published())
            run.stop()
    assert set(orders(tmp_path)) == expected
