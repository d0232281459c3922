"""Small steps to build workflows from."""

from perdure import Planner, agent, human


def gives(name, value=None, key=None):
    return agent(lambda: value, name=name, output_key=key)


def gate(key="ok", **options):
    return human(key, prompt="Go on?", **options)


class Idle(Planner):
    def plan(self, turn):
        return None
