"""Cards whose name holds that of another card, or only their chip's."""

import pytest

from llmtop.figures.bandwidth import peak_by_name


@pytest.mark.parametrize(
    ("name", "gigabytes"),
    [
        ("NVIDIA RTX PRO 4000 Blackwell SFF Edition", 432),
        ("NVIDIA RTX PRO 4000 Blackwell", 672),
        ("NVIDIA GeForce RTX 5090 D v2", 1344),
        ("NVIDIA GeForce RTX 5090 D", 1792),
        ("AMD Radeon RX 9070 GRE", 432),
        ("AMD Radeon Graphics (RADV GFX1151)", 256),
        ("Intel(R) Arc(TM) Pro B70 Graphics", 608),
        ("Apple M5 Pro", 307),
        ("Apple M5 Max", 614),
        # Its memory is whatever the machine was given.
        ("AMD Radeon 780M", None),
    ],
)
def test_each_has_its_own_figure(name, gigabytes):
    assert peak_by_name(name) == (gigabytes and gigabytes * 1e9)
