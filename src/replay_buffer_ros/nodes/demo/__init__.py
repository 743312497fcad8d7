"""The gridworld and its learner as nodes, and running them without `ros2 launch`."""
