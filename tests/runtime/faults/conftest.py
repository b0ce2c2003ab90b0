"""The ways in which libraries like this one have failed their users, a topic to a file."""

import os
from functools import cache

import pytest
from support.chips import write_chip
from support.hostile import HostileAgent


@pytest.fixture(scope="session")
def hostile_agent(built_pack, tmp_path_factory):
    """Gives the one for a device."""
    return cache(lambda device: HostileAgent(built_pack(device), tmp_path_factory.mktemp(device)))


@pytest.fixture(params=["arm64", "armv7", "host"])
def agent(request, hostile_agent):
    chosen = hostile_agent(request.param)
    chosen.take_reached()
    return chosen


@pytest.fixture
def two_cpus():
    """Their numbers. This thread keeps to them, and so does what it starts."""
    before = os.sched_getaffinity(0)
    assert len(before) >= 2, "this test needs two CPUs"
    chosen = sorted(before)[:2]
    os.sched_setaffinity(0, chosen)
    yield chosen
    os.sched_setaffinity(0, before)


@pytest.fixture
def describe_chip(tmp_path, monkeypatch):
    """To the agents that start afterwards. `cores` are by CPU number."""

    def describe(cores, text):
        write_chip(tmp_path / "root", cores, text)
        monkeypatch.setenv("QEMU_LD_PREFIX", str(tmp_path / "root"))

    return describe


@pytest.fixture
def qemu_log(tmp_path, monkeypatch):
    """Reads the log of the last agent to start. It names each function when that first runs."""
    monkeypatch.setenv("QEMU_LOG", "in_asm")
    monkeypatch.setenv("QEMU_LOG_FILENAME", str(tmp_path / "qemu.log"))
    return (tmp_path / "qemu.log").read_text
