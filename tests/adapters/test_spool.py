import random
from contextlib import closing

import pytest

from correlator.adapters.ordering import spool
from correlator.adapters.ordering.spool import Spool
from correlator.adapters.schema.pages import Page


@pytest.mark.parametrize("seed", range(12))
def test_many_runs_merge_like_a_stable_sort(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(spool, "_RUN_MEMORY", 9000)
    monkeypatch.setattr(spool, "_FAN_IN", 3)
    monkeypatch.setattr(spool, "PIECE", 40)
    draw = random.Random(seed)
    times = [float(draw.randrange([2, 30, 10**6][seed % 3])) for _ in range(1500)]
    if seed % 2:
        times[:900] = sorted(times[:900])
    records = [draw.randbytes(draw.randint(1, 20)) for _ in times]
    everything = Page(times, list(range(1500)), records)
    with closing(Spool(tmp_path)) as sorter:
        for start in range(0, 1500, 25):
            sorter.add(everything.part(start, start + 25))
        sorter.finish()
        assert list(tmp_path.iterdir()) == []
        pages = list(sorter.pages())
    merged = [row for p in pages for row in zip(p.times, p.origins, p.records, strict=True)]
    assert merged == sorted(zip(times, range(1500), records, strict=True))
