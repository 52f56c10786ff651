"""What a source's `drop` removes is neither stored nor shown."""

import gzip
import json

import pytest

from support.live import append, live, notes, shop
from support.operating import listening
from support.running import correlator, rows, size_of, wait_until

CARD = "4111999988887777"
JSON = '{{"type": "Order", "card": "%s", "time": {time}, "id": "{id}"}}\n' % CARD  # noqa: UP031
XML = f"<Order><card>{CARD}</card><time>{{time}}</time><id>{{id}}</id></Order>\n"
FORMS = {
    "jsonl": ("", JSON, f'{{"card": "{CARD}", oops\n'),
    "csv": ("type,card,time,id\n", f"Order,{CARD},{{time}},{{id}}\n", f"Order,{CARD},1,a,b,c\n"),
    "xml": ("", XML, f"<Order><card>{CARD}</card><id>&oops;</id></Order>\n"),
}


def parts(form):
    """A good row, two bad ones, another good one and half a row; and the rest of that."""
    header, row, broken = FORMS[form]
    good = [row.format(time=time, id=id) for time, id in enumerate("abc", 1)]
    cut = good[2].index(CARD) + len(CARD)
    bad = row.format(time="soon", id="x") + broken
    return header + good[0] + bad + good[1] + good[2][:cut], good[2][cut:]


def leaks(*folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    return [file.name for file in files if CARD.encode() in file.read_bytes()]


@pytest.mark.parametrize("form", FORMS)
def test_a_followed_file_goes_on_in_half_a_row_that_was_not_stored(tmp_path, form):
    shop(tmp_path, f'path = "in.{form}"\nfollow = true\ndrop = ["card"]', interval="1h")
    first, rest = parts(form)
    append(tmp_path / f"in.{form}", first)
    with listening(tmp_path, "app.toml") as run:
        assert wait_until(lambda: "order b" in notes(tmp_path), run.process)
        assert leaks(tmp_path / "state") == []
        run.call("POST", "/snapshot")
        recent = run.get("/recent")
        assert len(recent["errors"]) == 2
        assert CARD not in json.dumps([recent, run.get("/status")])
    assert leaks(tmp_path / "state") == []
    append(tmp_path / f"in.{form}", rest)
    with live(tmp_path) as run:
        run.expect("order c")
        run.stop(status=3)
    assert notes(tmp_path) == ["order a", "order b", "order c"]
    assert len(rows(tmp_path / "state/errors.jsonl")) == 2


def test_half_a_row_of_a_pipe_is_reported_but_not_stored(tmp_path):
    shop(tmp_path, 'path = "-"\ndrop = ["card"]', interval="1h")
    with live(tmp_path, "--record", "recording") as run:
        run.send(parts("jsonl")[0])
        run.until(lambda: "order b" in notes(tmp_path) and size_of(tmp_path / "state/errors.jsonl"))
    assert leaks(tmp_path / "state", tmp_path / "recording") == []
    log = correlator(
        tmp_path, "run", "app.toml", input=JSON.format(time=4, id="d"), status=3
    ).stderr
    assert "cut off" in log
    assert leaks(tmp_path / "state") == []


@pytest.mark.parametrize("form", FORMS)
def test_a_finite_file(tmp_path, form):
    shop(tmp_path, f'path = "in.{form}.gz"\ndrop = ["card"]', interval="1h")
    text = "".join(parts(form)).replace("&oops;</id>", "y</id><time>never</time>")
    (tmp_path / f"in.{form}.gz").write_bytes(gzip.compress(text.encode()))
    assert CARD not in correlator(tmp_path, "run", "app.toml", status=3).stderr
    assert notes(tmp_path) == ["order a", "order b", "order c"]
    assert leaks(tmp_path / "state") == []
