"""The arm example: ros2 launch examples/arm/arm.launch.py seed:=1"""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess
from launch.substitutions import LaunchConfiguration

ARGUMENTS = {
    "path": ("arm.zarr", "The buffer, which is appended to."),
    "seed": ("0", "Of the arm, the actor and the learner."),
    "seconds": ("300", "Of robot time, at most."),
}


def generate_launch_description():
    options = [[f"--{name}=", LaunchConfiguration(name)] for name in ARGUMENTS]
    script = str(Path(__file__).with_name("run.py"))
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in ARGUMENTS.items()
            ),
            ExecuteProcess(
                cmd=["python3", script, *options], output="screen", sigterm_timeout="30"
            ),
        ]
    )
