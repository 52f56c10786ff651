"""Apache Kafka's own server on loopback, in KRaft mode. `make kafka` fetches it."""

import base64
import os
import signal
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import confluent_kafka as kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from .running import ROOT, wait_until
from .servers import Server, free_port, program

JARS = ROOT / ".kafka"
PASSWORD = "hunter2"
QUICK_START = ("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
FULL_SPEED = ("-Xmx1g", "-XX:+UseParallelGC")

_SASL = "org.apache.kafka.common.security"


class Broker(Server):
    """Also a controller. `settings` is filled in once the ports of the whole cluster are known."""

    crash_signal = signal.SIGKILL

    def __init__(self, number, cluster_id, java_options):
        super().__init__()
        if not any(JARS.glob("kafka_*.jar")):
            missing = pytest.fail if os.environ.get("CORRELATOR_NEEDS_SERVERS") else pytest.skip
            missing("Kafka's server is missing; `make kafka` fetches it")
        self.number, self.controller_port, self.settings = number, free_port(), {}
        self._cluster_id = cluster_id
        self._java = [program("default-jre-headless", "java"), *java_options, "-cp", f"{JARS}/*"]
        self._java += ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
        self._java += ["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]

    def prepare(self):
        lines = [f"{name}={value}\n" for name, value in self.settings.items()]
        (self.folder / "server.properties").write_text("".join(lines))
        words = ["format", f"--cluster-id={self._cluster_id}", "--config=server.properties"]
        done = subprocess.run(
            [*self._java, "kafka.tools.StorageTool", *words], cwd=self.folder, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def command(self):
        return [*self._java, "kafka.Kafka", "server.properties"]

    def is_ready(self):
        with socket.socket() as probe:
            is_listening = probe.connect_ex(("127.0.0.1", self.port)) == 0
        time.sleep(0 if is_listening else 0.1)  # it needs the processor for seconds
        return is_listening


class Kafka:
    """Brokers that run inside a `with` block. At `url` they ask for no login and allow all.

    With `tls`, a folder of `certificates`, one broker has three more `urls`. "sasl" and "sasl+tls"
    take the users alice and bob, who have only the rights that they are given. "tls" wants a client
    certificate.
    """

    def __init__(self, brokers=1, tls=None, settings=None, java_options=QUICK_START):
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.brokers = [Broker(n + 1, cluster_id, java_options) for n in range(brokers)]
        self.address = ",".join(f"127.0.0.1:{each.port}" for each in self.brokers)
        self.url, self.tls, self.urls = f"kafka://{self.address}", tls, {}
        self._config = {"bootstrap.servers": self.address, "log_level": 0}
        self._config |= {"reconnect.backoff.max.ms": 200}
        for broker in self.brokers:
            broker.settings = self._settings(broker) | (settings or {})
        if tls:
            self._secure(self.brokers[0].settings)

    def __enter__(self):
        with ExitStack() as stack:
            with ThreadPoolExecutor() as pool:  # none is ready before most of them are up
                starts = [pool.submit(stack.enter_context, each) for each in self.brokers]
            for start in starts:
                start.result()
            self.admin = AdminClient(self._config)
            wait_until(lambda: len(self.admin.list_topics(timeout=60).brokers) == len(self.brokers))
            self.producer = self.new_producer()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        del self.producer, self.admin
        self._stack.close()

    def new_topic(self, partitions=1, name=None, replicas=None, **config):
        """`cleanup_policy` stands for cleanup.policy."""
        name = name or f"test-{uuid.uuid4().hex}"
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        topic = NewTopic(name, partitions, replicas or len(self.brokers), config=config)
        self.admin.create_topics([topic])[name].result()
        wait_until(lambda: self.is_served(name, partitions))
        return name

    def is_served(self, topic, partitions):
        """A broker is named as the leader a moment before it acts as one."""
        if len(self.leaders(topic)) < partitions:
            return False
        wanted = {kafka.TopicPartition(topic, n): OffsetSpec.latest() for n in range(partitions)}
        answers = self.admin.list_offsets(wanted, request_timeout=60).values()
        return not any(each.exception() for each in answers)

    def is_in_sync(self):
        """Whether all replicas of all partitions are."""
        topics = self.admin.list_topics(timeout=60).topics.values()
        partitions = [each for topic in topics for each in topic.partitions.values()]
        return all(each.leader > 0 and len(each.isrs) == len(each.replicas) for each in partitions)

    def delete_topic(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not self.leaders(topic))

    def leaders(self, topic):
        """The broker of each partition that has one."""
        found = self.admin.list_topics(topic, 60).topics[topic].partitions
        return {n: self.brokers[each.leader - 1] for n, each in found.items() if each.leader > 0}

    def new_producer(self, **settings):
        return kafka.Producer(self._config | {"enable.idempotence": True} | settings)

    def publish(self, topic, *values, **details):
        for value in values:
            while len(self.producer) > 50_000:
                self.producer.poll(0.01)
            self.producer.produce(topic, value, **details)
        assert self.producer.flush(60) == 0

    @contextmanager
    def consumer(self, group="tests", **settings):
        own = {"group.id": group, "enable.partition.eof": True, "enable.auto.commit": False}
        own |= {"fetch.wait.max.ms": 10, "isolation.level": "read_committed"}
        with closing(kafka.Consumer(self._config | own | settings)) as consumer:
            yield consumer

    def messages(self, topic, **settings):
        """All that it holds now, up to the first transaction that is open."""
        with self.consumer(**settings) as consumer:
            found, left = [], set(consumer.list_topics(topic, 60).topics[topic].partitions)
            consumer.assign([kafka.TopicPartition(topic, n, kafka.OFFSET_BEGINNING) for n in left])
            while left:
                for message in consumer.consume(10_000, 0.01):
                    if message.error():
                        left.discard(message.partition())
                    else:
                        found.append(message)
        return found

    @contextmanager
    def down(self):
        """Kills the only broker, and starts it again."""
        [broker] = self.brokers
        with broker.down():
            yield

    def delete_before(self, topic, partition, offset):
        [done] = self.admin.delete_records(
            [kafka.TopicPartition(topic, partition, offset)]
        ).values()
        done.result()

    def _settings(self, broker):
        copies = len(self.brokers)
        voters = (f"{each.number}@127.0.0.1:{each.controller_port}" for each in self.brokers)
        return {
            "node.id": broker.number,
            "process.roles": "broker,controller",
            "log.dirs": "data",
            "listeners": f"CONTROLLER://127.0.0.1:{broker.controller_port}"
            f",PLAINTEXT://127.0.0.1:{broker.port}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
            "controller.quorum.voters": ",".join(voters),
            "auto.create.topics.enable": "false",
            "default.replication.factor": copies,
            "min.insync.replicas": min(2, copies),
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": min(2, copies),
            "transaction.state.log.num.partitions": copies,
            "group.initial.rebalance.delay.ms": 0,
            # A broker that was killed is not let back in until its session has run out.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 300,
            "log.retention.ms": -1,  # tests stamp messages with times long past
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.index.size.max.bytes": 1 << 20,
        }

    def _secure(self, settings):
        ways = {"sasl": "SASL_PLAINTEXT", "sasl+tls": "SASL_SSL", "tls": "SSL"}
        for way, protocol in ways.items():
            port = free_port()
            self.urls[way] = f"kafka{'s' * ('tls' in way)}://127.0.0.1:{port}"
            settings["listeners"] += f",{protocol}://127.0.0.1:{port}"
            settings["listener.security.protocol.map"] += f",{protocol}:{protocol}"
            if "sasl" in way:
                prefix = f"listener.name.{protocol.lower()}"
                settings[f"{prefix}.plain.sasl.jaas.config"] = (
                    f"{_SASL}.plain.PlainLoginModule required"
                    f' user_alice="{PASSWORD}" user_bob="{PASSWORD}";'
                )
                for bits in 256, 512:
                    settings[f"{prefix}.scram-sha-{bits}.sasl.jaas.config"] = (
                        f"{_SASL}.scram.ScramLoginModule required;"
                    )
        settings |= {
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._pkcs8(self.tls / "server.pem"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.tls / "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.principal.mapping.rules": "RULE:^.*$/tester/",
        }

    def _pkcs8(self, pem):
        """A copy with the key in the only form that Java reads."""
        from cryptography.hazmat.primitives import serialization as forms

        text, copy = pem.read_bytes(), pem.with_suffix(".pkcs8")
        key = forms.load_pem_private_key(text, None).private_bytes(
            forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()
        )
        copy.write_bytes(key + text[text.index(b"-----BEGIN CERTIFICATE") :])
        return copy
