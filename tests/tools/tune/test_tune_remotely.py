"""`emll-tvm tune` through the real adb, ssh and TVM RPC programs."""

import re
import threading

import pytest
from support.servers import KINDS, serving
from support.tuning import outcomes_in, records_in, tune

from emll_tvm.spec.logs import Log


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_stops_when_unplugged_resumes_and_survives_bad_plans(
    kind, tmp_path, monkeypatch, faults, unrollings
):
    log, append, devices_used = tmp_path / "log.jsonl", Log.append, set()
    options = ("--trials", 4, *(("--device", "host") if kind in ("rpc", "tracker") else ()))
    expected = {7: "right", 6: faults[6], 3: faults[3], 5: faults[5]}
    unrollings(*expected)
    with serving(kind, tmp_path) as device:
        if "--device" in options:
            assert "as in --device cortex-a55" in tune(tmp_path, on=device.place, status=1)
        monkeypatch.setattr(Log, "append", lambda *call: (append(*call), device.unplug()))
        message = tune(tmp_path, *options, on=device.place, status=1).splitlines()[-1]
    assert re.match("Error: .*(cannot reach|no device)", message)
    finished = records_in(log)
    assert finished and set(outcomes_in(log)) <= {"right", "wrong"}

    (tmp_path / "again").mkdir()
    monkeypatch.setattr(
        Log, "append", lambda *call: (append(*call), devices_used.add(threading.current_thread()))
    )
    with serving(kind, tmp_path / "again") as device:
        assert "Mean gain, measured" in tune(tmp_path, *options, on=device.place)
    *tried, chosen = records_in(log)
    assert tried[: len(finished)] == finished and chosen["outcome"] == "chosen"
    outcomes = [(each["plan"]["tuning"]["unroll"], each["outcome"]) for each in tried]
    assert sorted(outcomes) == sorted(expected.items())
    assert len(devices_used - {threading.main_thread()}) == (2 if kind == "tracker" else 1)
