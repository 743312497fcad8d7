"""Run LeRobot's own trainer on exports, and see the loss fall.

python test/support/lerobot_training.py LEROBOT_ENV/bin/lerobot-train [STEPS [SENSOR...]]
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from replay_buffer_ros import Camera, ReplayBuffer
from replay_buffer_ros.export.lerobot import export_lerobot
from replay_buffer_ros.export.selection import Selection

SIDE = 64
SENSORS = {
    "colour": Camera((SIDE, SIDE, 3), "jpeg"),
    "depth": Camera((SIDE, SIDE), dtype="uint16"),
    "lidar": ("float32", (36,)),
}
SMALL = {  # so that two cores do, and nothing is downloaded
    "act": "dim_model=64 dim_feedforward=128 n_encoder_layers=1 n_vae_encoder_layers=1 "
    "chunk_size=8 n_action_steps=8 optimizer_lr=0.0003",
    "diffusion": "down_dims=[32,64] horizon=16 n_action_steps=8 scheduler_warmup_steps=5 "
    "optimizer_lr=0.001",
}


def sense(sensor, places):
    """A blob, which the action moves to the middle."""
    if sensor == "lidar":
        angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
        return 3 - places @ [np.cos(angles), np.sin(angles)]
    grid = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    blob = ((grid - places[..., None, None]) ** 2).sum(1) < 0.05
    return np.where(blob, 400, 2000) if sensor == "depth" else blob[..., None] * [255, 60, 0]


def main(trainer, steps=100, *sensors):
    chance = np.random.default_rng(0)
    for sensor in sensors or SENSORS:
        with tempfile.TemporaryDirectory() as scratch:
            columns, out = ({sensor: SENSORS[sensor]}, ("float32", (2,))), Path(scratch, "set")
            with ReplayBuffer.create(Path(scratch, "buffer"), *columns) as buffer:
                for _ in range(30):
                    places = chance.uniform(-1, 1, 2) * 0.93 ** np.arange(31)[:, None]
                    buffer.add_episode({sensor: sense(sensor, places)}, -places[:-1], [0] * 30)
                export_lerobot(buffer, out, Selection(validation=0.2), fps=10, blank_state=True)
            for policy, sizes in SMALL.items():
                options = f"type={policy} device=cpu push_to_hub=false {sizes}"
                options += " pretrained_backbone_weights=null"
                done = subprocess.run(
                    [
                        trainer, "--dataset.repo_id=local/test", f"--dataset.root={out}",
                        f"--output_dir={scratch}/{policy}", f"--steps={steps}", "--batch_size=8",
                        "--log_freq=10", "--num_workers=0", "--save_checkpoint=false",
                        *(f"--policy.{each}" for each in options.split()),
                    ],
                    env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": scratch, "PYTHONPATH": ""},
                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                )  # fmt: skip
                assert done.returncode == 0, done.stdout[-3000:]
                losses = [float(each) for each in re.findall(r" loss:(\S+)", done.stdout)]
                used = re.search(r"num_episodes=(\d+)", done.stdout)[1]
                print(
                    f"{sensor}, {policy}: loss {losses[0]} to {losses[-1]}; {used} of 30 episodes"
                )
                assert losses[-1] < 0.7 * losses[0]


if __name__ == "__main__":
    main(*sys.argv[1:])
