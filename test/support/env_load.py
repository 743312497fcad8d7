"""Drive a robot through RobotEnv, kill the recorder meanwhile, and compare every stored row.

python test/support/env_load.py RATE STEPS [KILLS]
"""

import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from replay_buffer_ros import ReplayBuffer, RobotEnv

from support.buffers import stored
from support.processes import python_process
from support.robot import HELPED, HUMAN
from support.ros import Rig, prepare_for_cameras

ROBOT = """if True:
    import sys
    from geometry_msgs.msg import Twist
    from support.robot import running
    with running(sys.argv[1], {"proposal": Twist}, hz=100) as robot:
        robot.is_helped = lambda: len(robot.heard) % 50 >= 40
        sys.stdin.read()"""


def drive(env, steps, at_step):
    """Return what went in and came out of each step, and how many were dropped."""
    random, made, dropped, is_over = np.random.default_rng(0), [], 0, True
    while len(made) < steps:
        if is_over:
            observation, _ = env.reset()
        at_step(len(made))
        action = random.uniform(-0.7, 0.7, 2)
        following, reward, terminated, truncated, info = env.step(action)
        if "problem" in info:
            dropped += 1
            made[-1:] = [each | {"truncated": True} for each in made[-1:]]
        else:
            made.append(
                {
                    **observation, **{f"next_{name}": each for name, each in following.items()},
                    "action": info["action"], "proposed_action": action, "reward": reward,
                    "terminated": terminated, "truncated": truncated,
                    "intervention": "intervention" in info["events"],
                }
            )  # fmt: skip
        observation, is_over = following, terminated or truncated
    made[-1]["truncated"] = True
    return made, dropped


def run(directory, rate, steps, kills):
    config = HELPED | {
        "step": {"by": "env", "rate": rate},
        "episode": {"reset_service": "reset", "max_steps": 70},
    }
    rig, killers = Rig(directory), []

    def restart():
        rig.process.kill()
        rig.process.wait()
        rig.start(config)

    def at_step(number):
        if len(killers) < kills * (number + steps // (2 * kills or 1)) // steps:
            for each in killers:
                each.join()
            killers.append(threading.Thread(target=restart))
            killers[-1].start()

    try:
        (file := directory / "env.yaml").write_text(
            (rig.start(config).directory / "config.yaml").read_text()
        )
        with (
            python_process(ROBOT, rig.namespace, stdin=-1),
            RobotEnv(file, namespace=rig.namespace, timeout=90) as env,
        ):
            made, dropped = drive(env, steps, at_step)
        for each in killers:
            each.join()
        rig.stop()
    finally:
        rig.close()
    rows = stored(ReplayBuffer.open(rig.path))
    for key in made[0]:
        assert rows[key].tolist() == np.array([each[key] for each in made]).tolist(), key
    helped = rows["intervention"]
    assert (rows["action"][helped] == [HUMAN, 0]).all()
    assert rows["rare"][helped].all()
    agrees = (rows["action"] == rows["proposed_action"]).all(1) & (
        rows["next_state"][:, 2] == rows["action"][:, 0]
    )
    return (
        f"{len(made):,} rows are exact after {len(killers)} kills; {helped.sum()} with help; "
        f"{dropped} dropped; {env.late_steps} late; in {(~agrees & ~helped).sum()} the robot lagged"
    )


if __name__ == "__main__":
    prepare_for_cameras()
    with tempfile.TemporaryDirectory() as scratch:
        print(run(Path(scratch), *map(int, [*sys.argv[1:], 0][:3])))
