"""What must hold for every generated robot."""

import random

from oracle.playback import imported, live


def check(robot):
    config, messages = robot.config(), robot.messages()
    heard = live(config, messages, robot.seed, robot.numbered)
    robot.check(heard)
    # A bag has no senders, and no numbers to tell a slow state from a lost one.
    if robot.trouble in ("loss", "outage", "restart") or (
        robot.trouble == "catch-up" and robot.numbered
    ):
        return
    assert imported(config, messages).rows == heard.rows, "live and imported rows differ"
    if robot.is_clear:
        skipped = random.Random(robot.seed).randrange(len(messages) // 2)
        known = robot.known_from(messages[skipped:])
        rows = [row for row in imported(config, messages[skipped:]).rows[1:] if row.start >= known]
        assert rows == heard.rows[len(heard.rows) - len(rows) :], "it matters when listening began"
        assert len(rows) >= sum(row.start > known for row in heard.rows) - 2
