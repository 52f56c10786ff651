"""Logins, TLS and rights, on a broker that checks them."""

import pytest
from confluent_kafka import admin

from correlator import Event
from correlator.persistence.outages import Unavailable
from correlator.runtime.errors import ConfigError
from support.brokers import PASSWORD, connected, delivery, opened, read_rows
from support.running import wait_until


class Alert(Event):
    id: str


def allow(kafka, user, *rights):
    """Each is a kind of resource, a prefix of its name, and operations."""
    wanted = [
        admin.AclBinding(kind, prefix, "PREFIXED", f"User:{user}", "*", operation, "ALLOW")
        for kind, prefix, *operations in rights
        for operation in operations
    ]
    for done in kafka.admin.create_acls(wanted).values():
        done.result()
    last = admin.AclBindingFilter(
        *rights[-1][:2], "ANY", f"User:{user}", None, rights[-1][-1], "ANY"
    )
    wait_until(lambda: kafka.admin.describe_acls(last).result())


def sink_rights(topic):
    return [
        ("TOPIC", topic, "WRITE"),
        ("TOPIC", f"correlator-progress-{topic}", "CREATE", "READ", "WRITE"),
        ("TRANSACTIONAL_ID", "correlator-", "WRITE"),
    ]


@pytest.mark.parametrize(
    ("way", "mechanism"),
    [("sasl", "PLAIN"), ("sasl", "SCRAM-SHA-256"), ("sasl+tls", "SCRAM-SHA-512"), ("tls", None)],
)
def test_the_rights_that_the_docs_name_are_enough(kafka, way, mechanism):
    topic, url = kafka.new_topic(), kafka.urls[way]
    login = {"topic": topic} | ({"ca_file": str(kafka.tls / "ca.pem")} if "tls" in way else {})
    if mechanism is None:
        login["certificate"] = str(kafka.tls / "client.pem")
    else:
        login |= {"username": "alice", "password": PASSWORD, "mechanism": mechanism}
    if mechanism and "SCRAM" in mechanism:
        kind = admin.ScramCredentialInfo(admin.ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = admin.UserScramCredentialUpsertion("alice", kind, PASSWORD.encode())
        kafka.admin.alter_user_scram_credentials([change])["alice"].result()
    allow(kafka, "alice" if mechanism else "tester", ("TOPIC", topic, "READ"), *sink_rights(topic))
    with opened(url, **login) as source, connected(url, **login) as sink:
        for n in range(2):
            assert sink.send(delivery(sink, Alert(str(n), time=1), first=n + 1)) == {}
            assert [row["id"] for row in read_rows(source, 1)[0]] == [str(n)]
            sink.close()
            sink.connect()
    assert source.lines == [f"reading {topic}"]


def test_a_right_that_is_missing_is_named(kafka):
    topic, url = kafka.new_topic(), kafka.urls["sasl"]
    login = {"topic": topic, "username": "bob", "password": PASSWORD}
    with pytest.raises(ConfigError, match=f"topic {topic}: .*authoriz"), opened(url, **login):
        pass
    allow(kafka, "bob", ("TOPIC", topic, "READ"))
    with (
        pytest.raises(ConfigError, match=r"group watchers: .*authoriz"),
        opened(url, group="watchers", **login),
    ):
        pass
    allow(kafka, "bob", sink_rights(topic)[0])
    with (
        pytest.raises(Unavailable, match=f"correlator-progress-{topic} is needed"),
        connected(url, **login),
    ):
        pass
    allow(kafka, "bob", sink_rights(topic)[1])
    with pytest.raises(Unavailable, match="Transactional Id authoriz"), connected(url, **login):
        pass


def test_a_wrong_password_or_an_unknown_authority_ends_the_run(kafka):
    login = {"topic": "a", "username": "alice", "password": "guess"}
    with (
        pytest.raises(ConfigError, match="Invalid username or password"),
        opened(kafka.urls["sasl"], **login),
    ):
        pass
    with (
        pytest.raises(ConfigError, match="certificate verify failed"),
        opened(kafka.urls["sasl+tls"], **login),
    ):
        pass
