from replay_buffer_ros.cli.common import Commands


def add_commands(commands: Commands) -> None:
    pass
