import pytest

from replay_buffer_ros.cli.main import main

from support.messages import DRIVE_CONFIG


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return what it printed."""

    def cli(*arguments, fails=False):
        code = main([str(each) for each in arguments])
        printed = capsys.readouterr()
        assert bool(code) == fails, printed
        return printed

    return cli


@pytest.fixture
def load(cli, tmp_path, path):
    def load(*bags, config=DRIVE_CONFIG, options=(), fails=False):
        (tmp_path / "config.yaml").write_text(config)
        return cli(
            "import",
            *bags,
            "--config",
            tmp_path / "config.yaml",
            "--path",
            path,
            *options,
            fails=fails,
        )

    return load
