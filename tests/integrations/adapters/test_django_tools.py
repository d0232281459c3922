"""The frameworks run sync tools on threads of an executor, whose Django connections need care too."""

from integrations.django_site import Site, isolated
from perdure import Worker, Workflow
from support.chat_server import ChatServer
from support.processes import eventually


@isolated
def test_sync_tools_leave_no_connection_on_their_threads(postgres_url):
    from integrations.adapters.frameworks import TICKET, LangGraph, OpenAiAgents, PydanticAi, calls, told

    site = Site(postgres_url, CONN_MAX_AGE=0)

    def session() -> str:
        """Queries the database."""
        return str(site.session())

    with ChatServer() as server:
        for kind in (PydanticAi, OpenAiAgents, LangGraph):
            server.script(calls(("session", {}), ("session", {})), "Done.")
            framework = kind(server)
            workflow = Workflow("desk", framework.step(framework.agent([session])), store=site.store)
            workflow.start(TICKET)
            Worker(site.store, [workflow]).run_until_idle()
            first, second = map(int, told(server))
            eventually(lambda: not (site.is_open(first) or site.is_open(second)))  # noqa: B023
