"""Run the benchmarks and print Markdown tables: python -m benchmarks [GROUP...]"""

import argparse
import importlib
import logging
import os
import tempfile
from pathlib import Path

from replay_buffer_ros.nodes.demo.supervisor import local_environment

GROUPS = (
    "learners",
    "vector",
    "pixels",
    "cameras",
    "wear",
    "env",
    "gpu",
    "service",
    "adapters",
    "files",
    "exports",
    "wide",
    "scale",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
parser.add_argument("--directory", help="on the disk to measure; needs 10 GB")
arguments = parser.parse_args()
if unknown := set(arguments.groups) - set(GROUPS):
    parser.error(f"unknown groups: {sorted(unknown)}")

environment = local_environment()
os.environ.clear()
os.environ.update(environment)
logging.getLogger("replay_buffer_ros").setLevel(logging.ERROR)
for group in arguments.groups or GROUPS:
    print(f"\n## {group}\n", flush=True)
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        importlib.import_module(f"benchmarks.{group}").run(Path(directory))
