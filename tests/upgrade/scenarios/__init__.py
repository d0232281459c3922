from upgrade.scenario import SCENARIOS
from upgrade.scenarios import agents, llm, questions, steps

__all__ = ["SCENARIOS", "agents", "llm", "questions", "steps"]
