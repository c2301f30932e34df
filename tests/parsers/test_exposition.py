"""Our reader of Prometheus text, held against the official client's."""

import random

import pytest
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from llmtop_parsers.exposition import samples_in


def ours(body):
    return [(name, *sample) for name, sample in samples_in(body)]


@pytest.mark.parametrize(
    "line",
    [
        "llamacpp:n_decode_total 12",
        "a{} -1.5e+03",
        "a +Inf",
        'a{le="+Inf",model="x/y"} 3.0 1700000000000',
        'a { b = "c" , d="" , }\t4\r',
        'a{"dotted.name"="c"} 4',
        r'a{b="} 7 \" , \\n \n {"} 1',
    ],
)
def test_a_line_reads_as_the_official_client_reads_it(line):
    body = f"# a comment\n\n{line}\n"
    (theirs,) = (sample[:3] for family in text_string_to_metric_families(body) for sample in family.samples)
    assert ours(body) == [theirs]


def test_any_label_that_the_official_client_writes_is_read_back():
    chance = random.Random(1)
    texts = {"".join(chance.choices('a n,="{}#\\\n\té', k=chance.randrange(9))) for _ in range(300)}
    registry = CollectorRegistry()
    gauge = Gauge("a", "", ["b"], registry=registry)
    for number, text in enumerate(sorted(texts)):
        gauge.labels(text).set(number)
    expected = [("a", {"b": text}, number) for number, text in enumerate(sorted(texts))]
    assert ours(generate_latest(registry).decode()) == expected


@pytest.mark.parametrize(
    "line", ["a", "a1", "a b", "a{", 'a{b="c"}', 'a{b="c} 1', "a{b=c} 1", 'a{b="c" d="e"} 1', "a 1 x"]
)
def test_a_broken_line_is_refused(line):
    with pytest.raises(ValueError):
        ours(line)
