import pytest

from correlator import ConfigError, Monitor
from correlator.testing import Harness


class Idle(Monitor):
    pass


@pytest.fixture
def preloaded(tmp_path):
    def preloaded(name, content, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content)
        source = {"path": str(tmp_path / name), **options} if options else str(tmp_path / name)
        return Harness(Idle, plugins={"memstore": {"preload": {"t": source}}})

    return preloaded


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.jsonl", b'{"key": 1, "value": [2]}\n\n', {}, {"1": [2]}),
        ("a.jsonl", b'{"id": "a", "n": 2}', {"key": "id"}, {"a": {"id": "a", "n": 2}}),
        ("a.CSV", b'\xef\xbb\xbfkey,value\r\n007,"a,\nb"\r\n\r\n', {}, {"007": "a,\nb"}),
        ("a.tsv", b"id\tn\tm\na\t1\t2\n", {"key": "id", "value": "m"}, {"a": "2"}),
        ("a.csv", b"", {}, {}),
        ("a.csv", b"Cards;;\n;;\nKEY; Value;\n a ; 1,5;\n;;\n", {}, {"a": "1,5"}),
    ],
)
def test_a_file_fills_a_table(preloaded, name, content, options, expected):
    harness = preloaded(name, content, **options)
    assert harness.store.table("t") == expected


def test_a_typed_table_converts_cells(preloaded):
    import msgspec

    class Limit(msgspec.Struct):
        daily: float
        cards: int = 1

    harness = preloaded("a.csv", b"key,daily,Cards\na,1.5,2\nb,3,\n")
    assert harness.store.table("t", Limit) == {"a": Limit(1.5, 2), "b": Limit(3.0)}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", None, "cannot preload .*a.jsonl: No such file"),
        ("a.xml", b"", "a.xml: a file to preload ends in"),
        ("a.jsonl", b'{"key": "a"}\n{', "a.jsonl:2: not valid JSON"),
        ("a.jsonl", b"[]", "a.jsonl:1: each line must be a JSON object"),
        ("a.jsonl", b'{"key": null}', "a.jsonl:1: a key is text or an integer"),
        ("a.csv", b"keys,n\na,1", "a.csv:2: the row has no 'key'.*did you mean 'keys'"),
        ("a.csv", b"key\na\nb\na", "a.csv:4: the key 'a' is also on line 2"),
        ("a.csv", b"key,n\na", "a.csv:2: 1 cell"),
        ("a.csv", b"title\nkey,n\n,1", "a.csv:3: the key is empty"),
        ("a.csv", b"key,key\n", "a.csv:1: two columns"),
        ("a.csv", b'key\n"a', "a.csv:2: unexpected end"),
        ("a.csv", b"key\na\n\xe9", "a.csv:3: not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(preloaded, name, content, message):
    with pytest.raises(ConfigError, match=message):
        preloaded(name, content)


def test_it_is_not_applied_again_over_recovered_state(preloaded):
    harness = preloaded("a.csv", b"key,value\na,1\n")
    harness.store.table("t").clear()
    harness.restart()
    assert not harness.store.table("t")
