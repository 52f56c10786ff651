"""Three brokers, of which one is killed."""

import json
import os
import signal
import time

import pytest
from kafka_soak import forgetful, soak

from support.kafka_cluster import Kafka
from support.live import line, live, notes, shop
from support.running import wait_until


@pytest.fixture(scope="module")
def three():
    with Kafka(3, settings=forgetful(5)) as cluster:
        yield cluster


def test_no_deadline_fires_while_a_leader_is_away(tmp_path, three):
    """The payment is written in time, and its only broker is killed before the run fetches it.

    Another partition has a later event. The sink is idle for longer than the brokers remember it.
    """
    topic, output = three.new_topic(3, replicas=1), three.new_topic()
    place = f'url = "{three.url}"\ntopic = '
    shop(tmp_path, f'{place}"{topic}"', "10s", more=f'[sinks.broker]\n{place}"{output}"')
    with live(tmp_path) as run:
        three.publish(topic, line("Payment", "first", 0), partition=1)
        run.expect("payment first")
        os.killpg(run.process.pid, signal.SIGSTOP)
        time.sleep(0.3)  # for the fetch that is waiting to come back empty
        orders = line("Order", "a", 1000), line("Order", "b", 1000), line("Payment", "last", 1020)
        three.publish(topic, *orders, partition=0)
        three.publish(topic, line("Payment", "a", 1005), partition=1)
        (leader := three.leaders(topic)[1]).crash()
        os.killpg(run.process.pid, signal.SIGCONT)
        try:
            run.expect("SourceDown shop")
        finally:
            leader.start()
        run.expect("payment last")
        run.stop()
    assert notes(tmp_path) == [
        *("payment first", "SourceDown shop", "SourceUp shop", "order a", "order b"),
        *("payment a", "unpaid b", "payment last"),
    ]
    wait_until(lambda: len(three.messages(output)) >= len(notes(tmp_path)))
    sent = ["{what} {id}".format_map(json.loads(each.value())) for each in three.messages(output)]
    assert sent == notes(tmp_path)


def test_kills_of_the_run_and_of_a_broker_lose_and_double_nothing(tmp_path, three):
    wait_until(three.is_in_sync)
    soak(three, tmp_path, kills=3, broker_kills=1, seed=1)
