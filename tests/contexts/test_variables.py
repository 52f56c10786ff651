"""`${NAME}` in a config."""

import pytest

from correlator.contexts.app.variables import Variables
from correlator.runtime.errors import ConfigError


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)
    for name, value in {"EMPTY": "", "ONE": "1", "WORD": "blue", "KEY": "p@ss ${ONE}"}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("${UNSET:-out.jsonl}", "out.jsonl"),
        ("${EMPTY:-a}${EMPTY}${UNSET:-}", "a"),
        ("<${ONE:-${UNSET}}>", "<1>"),
        ("${UNSET:-${EMPTY:-${ONE}}}0", "10"),
        ("${UNSET:-orders/{id}}/x", "orders/{id}/x"),
        ("$${UNSET:-a} $${ONE} $ONE ${a.b}", "${UNSET:-a} ${ONE} $ONE ${a.b}"),
        ("${KEY}", "p@ss ${ONE}"),
    ],
)
def test_expansion(text, expanded):
    assert Variables().expand(text) == expanded


@pytest.mark.parametrize(
    ("text", "message"),
    [("${UNSET}", "is not set"), ("${ONE:-a", "closing brace"), ("${ONE:?a}", "is neither")],
)
def test_what_cannot_be_expanded_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        Variables().expand(text)


def test_masking_twice_changes_nothing(monkeypatch):
    monkeypatch.setenv("PROD", "PROD")
    (variables := Variables()).expand("${PROD}")
    assert variables.masked(variables.masked("in PROD")) == "in ${PROD}"


def test_values_are_shown_as_they_were_written():
    variables = Variables()
    given = [variables.expand(each) for each in ("${ONE}", "${WORD}", "x${KEY}", "${UNSET:-plain}")]
    assert variables.as_written({"a": [*given, "10s"]}) == {
        "a": ["${ONE}", "${WORD}", "x${KEY}", "plain", "10s"]
    }
    text = "1 blue bluebell plain ?k=p%40ss%20%24%7BONE%7D"
    assert variables.masked(text) == "1 ${WORD} bluebell plain ?k=${KEY}"
