"""Recordings of simulated runs."""

import contextlib
import itertools

from llmtop.recording import Recorder
from llmtop.simulation import Conditions, Job, Scenario, Simulation


def scenario(conditions=lambda time: Conditions(), prompts=(300,), **options):
    return Scenario(lambda rng, time: Job((size := rng.choice(prompts)), 200, 0.8, size - 100), conditions, **options)


def simulated_records(scenario, seconds, seed=1):
    return itertools.chain.from_iterable(itertools.islice(Simulation(scenario, seed, 1.8e9).seconds(), seconds + 1))


def write_recording(path, records):
    with contextlib.closing(Recorder(path, overwrite=False)) as recorder:
        for record in records:
            recorder.keep(record)
    return path
