"""Run the arm, the recorder, the learner and the actor, on this host alone.

It stops once 90% of the last 20 episodes have succeeded without help, or when the time is up.
"""

import argparse
from pathlib import Path

from replay_buffer_ros.nodes.compat.interface_build import provide_interfaces, provide_tf_messages
from replay_buffer_ros.nodes.demo.supervisor import run_nodes
from replay_buffer_ros.nodes.graph import NodeSpec, recording
from replay_buffer_ros.nodes.stopping import stop_on_signals

HERE = Path(__file__).resolve().parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--path", default="arm.zarr", help="the buffer, which is appended to")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--seconds", type=float, default=300, help="of robot time, at most")
parser.add_argument("--alone", action="store_true", help="no demonstrations and no takeovers")
arguments = parser.parse_args()
shared = [
    f"--seed={arguments.seed}",
    f"--seconds={arguments.seconds}",
    *["--alone"] * arguments.alone,
]

provide_interfaces()
provide_tf_messages()
scripts = [
    NodeSpec(name, shared, program=[str(HERE / f"{name}.py")])
    for name in ("actor", "learner", "robot")
]
with stop_on_signals() as stop:
    run_nodes([*scripts, *recording(str(HERE / "arm.yaml"), arguments.path)], stop)
print(f"Next: replay-buffer episodes {arguments.path}")
