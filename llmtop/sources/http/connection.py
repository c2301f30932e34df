"""One server's HTTP client and its poller, opened and closed together."""

from collections.abc import Callable

from llmtop.sources.http.asker import Asker
from llmtop.sources.http.client import Client
from llmtop.sources.http.llama_poller import SignsOf
from llmtop.sources.http.poller import Poller
from llmtop.sources.http.swap_poller import Surroundings
from llmtop.sources.hub import Hub
from llmtop.sources.spec import Endpoint
from llmtop_parsers.events import EngineName


class Connection:
    def __init__(
        self, hub: Hub, group: str, endpoint: Endpoint, signs: SignsOf, patience: float, clock: Callable[[], float]
    ) -> None:
        self._client = Client(endpoint, patience)
        self.poller = Poller(Asker(hub, group, self._client, clock), signs, Surroundings(False, False, True))

    async def ask_all(self, *, api_key: str | None, engine: EngineName | None, **around: bool) -> None:
        """Makes one round of polls. The arguments may change as the server's process comes and goes."""
        self._client.api_key = api_key
        self.poller.engine = engine
        self.poller.around = Surroundings(**around)
        await self.poller.ask_all()

    async def aclose(self) -> None:
        await self.poller.aclose()
        self._client.close()
