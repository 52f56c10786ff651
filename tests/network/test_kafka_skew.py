"""On event time, partitions that are ahead wait in the broker."""

import time

from support.brokers import opened, read_rows
from support.live import line, little_room, live, logged_turns, notes, shop
from support.running import wait_until


def test_a_skewed_backlog_is_merged_in_order_with_few_rows_held(tmp_path, kafka):
    """Four partitions begin where the other four end, and one of those has the last payment."""
    topic, each = kafka.new_topic(9), 25_000
    for partition in range(8):
        times = range(partition // 4 * 4 * each + partition % 4, 8 * each, 4)[:each]
        lines = [line("Other" if at % 50 else "Order", str(at), at) for at in times]
        lines += [line("Payment", "0", 4 * each)] if partition == 3 else []
        kafka.publish(topic, *lines, partition=partition)
    source = f'url = "{kafka.url}"\ntopic = "{topic}"\nclock = "event"\nidle_after = 0.05'
    shop(tmp_path, source, f"{8 * each}s", interval="1h")
    with live(tmp_path, env=little_room(tmp_path)) as run:
        run.expect(f"order {8 * each - 50}")
        run.until(lambda: sum(turn.rows for turn in logged_turns(tmp_path)) > 8 * each)
        turns = logged_turns(tmp_path)
    orders = [note for note in notes(tmp_path) if note != "payment 0"]
    assert orders == [f"order {at}" for at in range(0, 8 * each, 50)]
    assert sum(turn.late for turn in turns) == 0
    held = most = 0
    for turn in turns:
        held += turn.rows - turn.released
        most = max(most, held)
    assert most < 45_000


def test_a_paused_partition_holds_up_nothing_and_goes_on_where_it_was(kafka):
    topic = kafka.new_topic(2)
    kafka.publish(topic, '{"n": 0}', partition=1)
    with opened(kafka.url, topic=topic) as source:
        assert read_rows(source, 1)[0] == [{"n": 0}]
        source.pause({f"{topic}/1"})
        kafka.publish(topic, '{"n": 1}', '{"n": 2}', partition=1)
        kafka.publish(topic, '{"n": 3}', partition=0)
        written, found = time.time(), []
        wait_until(lambda: found.extend(read_rows(source, 0)[0]) or source.looked_at > written)
        assert found == [{"n": 3}]
        source.pause(set())
        assert read_rows(source, 0)[0] == [{"n": 1}, {"n": 2}]  # before its first None
