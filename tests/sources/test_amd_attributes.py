"""Version 1.9 of amdgpu's `gpu_metrics`, written here after the kernel's header."""

import struct

from llmtop.sources.gpus.amd_metrics import MetricsTable, ThrottleCounters


def attribute(number, code, *values):
    described = 8 << 24 | "BbHhIiQq".index(code) << 20 | number << 10 | len(values)
    return struct.pack(f"<Q{len(values)}{code}", described, *values)


def table(cycles=1000, power=0, heat=0, bandwidth=6000):
    attributes = [
        attribute(0, "H", 70),
        attribute(40, "H", *range(8)),
        attribute(6, "Q", bandwidth),
        attribute(9, "I", cycles),
        attribute(14, "Q", heat),
        attribute(11, "I", power),
    ]
    body = b"".join(attributes)
    return struct.pack("<HBBi", 8 + len(body), 1, 9, len(attributes)) + body


def test_it_gives_the_bandwidth_unless_the_firmware_lacks_it():
    assert MetricsTable(table()).peak_bytes_per_s == 6e12
    assert MetricsTable(table(bandwidth=2**64 - 1)).peak_bytes_per_s is None


def test_counters_that_rise_are_the_reasons():
    counters = ThrottleCounters()
    readings = [table(1000), table(2000, 5), table(3000, 900), table(4000, 900, 500)]
    assert [counters.throttles(MetricsTable(one), None) for one in readings] == [None, (), ("power",), ("thermal",)]


def test_a_table_that_is_cut_off_or_has_an_unknown_type_gives_no_wrong_figure():
    whole = table()
    assert {MetricsTable(whole[:end]).peak_bytes_per_s for end in range(len(whole))} == {None, 6e12}
    assert MetricsTable(whole[:8] + struct.pack("<Q", 9 << 20 | 1) + whole[16:]).peak_bytes_per_s is None
