"""Record a robot. If the node fails, so does this launch, but not one that includes it."""

from replay_buffer_ros.nodes.graph import recording
from replay_buffer_ros.nodes.launching import describe


def generate_launch_description():
    return describe(
        recording,
        config=("", "The YAML config. Without one: state, action, reward and collision."),
        path=("", "The buffer's directory. By default the config's, else ./replay_buffer.zarr."),
        namespace=("", "The namespace of the node and of relative topics."),
        respawn=("false", "Start the node again whenever it exits."),
    )
