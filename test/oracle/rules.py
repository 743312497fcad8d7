"""Each rule of pairing, and the edit that switches it off.

A rule is (module of `steps`, text that occurs there once, what replaces it).
"""

RULES = {
    "a declared delay moves the window": (
        "windows",
        "key = (at.time + delay, LAST) if delay else key",
        "pass",
    ),
    "a burst belongs to its state": ("windows", "min(_burst_after(line, key), own or LAST)", "0"),
    "a burst is shortened between close states": (
        "windows",
        "(following.time - state[0]) // 2 if following and",
        "0 if False and",
    ),
    "a burst is at most half an interval": (
        "windows",
        "(line.interval(line.states, state) or LAST) // 2",
        "LAST",
    ),
    "a final state keeps its whole burst": ("windows", " and not ends_at(line, state)", ""),
    "a stream of flags is prompt": ("windows", "own or LAST", "LAST"),
    "lockstep goes by the actions": (
        "windows",
        "key = _in_lockstep(line, outcome, key)",
        "key = (at.time + line.burst, LAST)",
    ),
    "after_state runs to the next state": (
        "windows",
        "    if outcome.delay == LAST:",
        "    if False:",
    ),
    "a grid's last step has the end's burst": ("windows", "    elif at.final:", "    elif False:"),
    "a tick moves out of a burst": (
        "boundaries",
        "        return Boundary(key)\n    return Boundary(max",
        "        pass\n    return Boundary(key) or Boundary(max",
    ),
    "only sensors at the reward's pace form a burst": (
        "boundaries",
        "if all(",
        "if any(",
    ),
    "an end cuts its step short": (
        "boundaries",
        "_end_before(line, start, regular) or regular",
        "regular",
    ),
    "the last command gets a step": (
        "boundaries",
        "Boundary((start.time + usual, LAST))",
        "Boundary((start.time + usual, LAST), blank=True)",
    ),
    "a fast trigger is thinned": ("trigger", "interval >= 0.85 * period", "True"),
    "a slow trigger is not thinned": ("trigger", "interval >= 0.85 * period", "False"),
    "thinning keeps the final state": (
        "trigger",
        "if is_near and",
        "if False and",
    ),
    "thinning keeps the reset state": ("trigger", "return opening or (since", "return (since"),
    "thinning keeps the answered states": ("trigger", "    if paced:", "    if False:"),
    "a silent trigger is a gap": ("trigger", "line.silence(ahead)", "LAST // 2"),
    "a grid's action may be in force": ("actions", "past[0].key > seen", "False"),
    "no command outlasts an end": ("actions", " if each.key > opening]", "]"),
    "a late answer to a final state is skipped": (
        "actions",
        "        del within[0]",
        "        pass",
    ),
    "a level holds until its release": (
        "levels",
        "        return True  # it will",
        "        return False  # it will",
    ),
    "a first press waits for its release": (
        "levels",
        "PATIENCE if first else _CONTACT_GAP",
        "0 if first else _CONTACT_GAP",
    ),
    "steady yeses are one contact": (
        "levels",
        "    return not in_bursts and",
        "    return False and",
    ),
    "other yeses are single events": (
        "levels",
        "    return not in_bursts and",
        "    return True or",
    ),
    "a silent flag is not a no": (
        "pair",
        "            check_alive(line, outcome, after)",
        "            pass",
    ),
    "a level ends with its publisher": ("intake", "if orphaned and", "if False and"),
    "a new publisher is a restart": ("intake", "line.barriers.append(key)", "pass"),
    "no step spans a hole": (
        "pair",
        "    if series.has_hole(after[0], until[0]):",
        "    if False:",
    ),
    "no observation outlasts an end": (
        "pair",
        " if each.key <= floor), None)",
        " if False), None)",
    ),
    "a reset's reward is left out": (
        "pair",
        "if is_last and len(messages) > 1",
        "if False and len(messages) > 1",
    ),
    "a reset's release is left out": (
        "pair",
        "if is_last and _is_the_resets(",
        "if False and _is_the_resets(",
    ),
    "gaps are judged by time": (
        "doubts",
        "if not is_last and all(each.numbered for each in states):",
        "if not is_last:",
    ),
    "a late final state may be the reset": (
        "doubts",
        "if not is_last and all(each.numbered for each in states):",
        "if all(each.numbered for each in states):",
    ),
    "a stray is dropped": ("doubts", "if habit or stray:", "if habit:"),
    "frequent strays discredit the rest": ("doubts", "if habit or stray:", "if stray:"),
    "lockstep doubts what closely follows a state": ("doubts", "if early or behind:", "if behind:"),
    "lockstep doubts a short count": ("doubts", "if early or behind:", "if early:"),
    "too few rewards drop the step": (
        "doubts",
        "if heard < due or surplus or unsteady:",
        "if surplus or unsteady:",
    ),
    "a slipped reward is not summed": (
        "doubts",
        "if heard < due or surplus or unsteady:",
        "if heard < due or unsteady:",
    ),
    "erratic counts discredit a delay": (
        "doubts",
        "if heard < due or surplus or unsteady:",
        "if heard < due or surplus:",
    ),
    "an end goes to the last commanded step": (
        "episodes",
        "elif end and self.held and",
        "elif False and",
    ),
    "a command after an end is not stored": (
        "episodes",
        "(step.command or EVER) > end",
        "step.command is None",
    ),
    "an end brings its reward": ("episodes", "        if late:", "        if False:"),
    "the reset state only opens an episode": (
        "episodes",
        "insort(self._line.barriers, self._barrier(step, end))",
        "pass",
    ),
    "a reset never stands in for the final state": (
        "episodes",
        "if at.blank or is_late or is_idle else",
        "if False else",
    ),
    "a take waits for its ending event to clear": ("episodes", "self._blocking |= ending", "pass"),
    "a take ends at its end": (
        "episodes",
        "LAST if self._manual else -LAST\n        return",
        "-LAST\n        return",
    ),
    "a drop's event keeps its lead-up": (
        "episodes",
        "                self._sink.protect(name)\n            if self.held",
        "                pass\n            if self.held",
    ),
    "a lost end is reported": ("episodes", "        if not stored:", "        if False:"),
    "a pause within a take is counted": (
        "episodes",
        "            self._reporter.drop(reason, detail, count)",
        "            pass",
    ),
    "time between takes is not counted": (
        "episodes",
        "elif step.lost and not self._resting and",
        "elif step.lost and",
    ),
}
