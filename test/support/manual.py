"""The code blocks and commands of the manual's pages."""

import re
import shlex

from support.processes import PROJECT_ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT_ROOT / page).read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "(?:sh|bash)")).replace("\\\n", "").splitlines()
    own = [line.partition("--ros-args")[0] for line in lines if line.startswith("replay-buffer ")]
    return [shlex.split(line, comments=True)[1:] for line in own]
