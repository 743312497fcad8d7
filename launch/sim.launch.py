"""Run the gridworld, the buffer and a learner for some steps. The launch fails if any node does."""

from replay_buffer_ros.nodes.graph import simulation
from replay_buffer_ros.nodes.launching import describe


def generate_launch_description():
    return describe(
        simulation,
        world=("cliff", "cliff, ward, or the path of a world file."),
        steps=("600", "The launch ends after this many steps."),
        rate=("10", "Steps a second; 0 runs as fast as lockstep allows."),
        config=("", "The buffer node's YAML config. By default config/sim.yaml."),
        path=("", "The buffer's directory. By default <world>.zarr."),
        namespace=("replay_sim", "Keeps the sim's actions away from a real robot."),
    )
