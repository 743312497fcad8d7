"""Run the oracle at length, from the `test` directory.

python -m oracle.run runs 100000    # on all cores
python -m oracle.run rules          # switch each rule off in turn, and see the oracle fail
"""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.machinery import SourceFileLoader
from multiprocessing import get_context

from hypothesis import HealthCheck, Phase, example, given, seed, settings

from oracle.rules import RULES

BATCH = 1000
BATCHES_FOR_A_RULE = 20


def run_batch(number):
    """Return the first robot that fails, with the reason, or None."""
    # Only now, so that a rule can be switched off first.
    from oracle.properties import check
    from oracle.strategies import RARE_ROBOTS, robots

    failures = []

    @seed(number)
    @settings(
        max_examples=BATCH, deadline=None, database=None, phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )  # fmt: skip
    @given(robots())
    def run(robot):
        try:
            if not failures:
                check(robot)
        except AssertionError as error:
            failures.append(f"{error}: {robot}")

    for robot in RARE_ROBOTS:
        run = example(robot)(run)
    run()
    return next(iter(failures), None)


def run_without(rule):
    module, old, new = RULES[rule]

    def get_code(loader, name):
        if name != f"replay_buffer_ros.steps.{module}":
            return original(loader, name)
        return compile(loader.get_source(name).replace(old, new), loader.path, "exec")

    original, SourceFileLoader.get_code = SourceFileLoader.get_code, get_code
    return next(filter(None, map(run_batch, range(BATCHES_FOR_A_RULE))), None)


def main(command, *arguments):
    context = get_context("spawn")
    with ProcessPoolExecutor(os.cpu_count(), context, max_tasks_per_child=1) as pool:
        if command == "runs":
            batches = int(float(arguments[0])) // BATCH
            faults = [
                print(each, flush=True) for each in pool.map(run_batch, range(batches)) if each
            ]
            print(f"{batches * BATCH:,} runs; {len(faults)} batches failed")
            return bool(faults)
        rules, unnoticed = arguments or RULES, 0
        for rule, failure in zip(rules, pool.map(run_without, rules), strict=True):
            print(f"{rule}: {failure.partition(':')[0] if failure else 'NOT NOTICED'}", flush=True)
            unnoticed += not failure
        return bool(unnoticed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
