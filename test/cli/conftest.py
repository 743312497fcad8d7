import pytest

from replay_buffer_ros.cli.main import main


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return what it printed."""

    def cli(*arguments, fails=False):
        code = main([str(each) for each in arguments])
        printed = capsys.readouterr()
        assert bool(code) == fails, printed
        return printed

    return cli
