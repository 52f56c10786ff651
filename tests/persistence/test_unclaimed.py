"""Saved values that the code no longer takes are named."""

from support.running import correlator, write

MONITORS = """
    from dataclasses import dataclass
    from correlator import Event, Session, on

    class Order(Event):
        id: str

    @dataclass
    class Basket:
        weight: int = 0

    class Customer(Session):
        correlate_by = "id"
        spent: int = 0
        kept: int = 0

        def __init__(self):
            self.visits, self.basket, self.__secret = 0, Basket(), 0

        @on(Order)
        def add(self, order):
            self.spent += 1
            self.kept += 1
            setattr(self, "made_" + order.id, True)
"""
ARGUMENTS = "monitors.py", "--input", "in.jsonl", "--state", "state"


def orders(count, keys=1):
    return [{"type": "Order", "id": str(n % keys), "time": n} for n in range(count)]


def test_check_and_run_name_what_was_renamed(tmp_path):
    write(tmp_path, monitors_py=MONITORS, in_jsonl=orders(1))
    correlator(tmp_path, "run", *ARGUMENTS)
    assert "warning" not in correlator(tmp_path, "check", *ARGUMENTS).stdout
    edited = MONITORS
    for name in "spent", "visits", "weight", "secret":
        edited = edited.replace(name, f"{name}_now")
    write(tmp_path, monitors_py=edited, in_jsonl=orders(2))
    checked = correlator(tmp_path, "check", *ARGUMENTS).stdout
    assert "ok, with 2 warning(s)" in checked
    for said in checked, correlator(tmp_path, "run", *ARGUMENTS).stderr:
        assert "values of _Customer__secret, spent, visits, which no attribute" in said
        assert "values of Basket.weight, which no field" in said


def test_so_does_a_run_that_leaves_its_sessions_on_disk(tmp_path):
    plain = MONITORS.replace("setattr(", "(")
    write(tmp_path, monitors_py=plain, in_jsonl=orders(10_001, 10_001))
    correlator(tmp_path, "run", *ARGUMENTS)
    write(tmp_path, monitors_py=plain.replace("spent", "paid"), in_jsonl=orders(10_002, 10_001))
    assert "values of spent, which" in correlator(tmp_path, "run", *ARGUMENTS).stderr
