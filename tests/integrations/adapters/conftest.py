import pytest

from support.chat_server import ChatServer


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


class Shop:
    def __init__(self):
        self.done = []

    def look_up(self, order: int) -> str:
        """Finds an order."""
        self.done.append(("look_up", order))
        return f"order {order} is a kettle"

    async def refund(self, order: int, amount: int) -> str:
        """Pays money back."""
        self.done.append(("refund", order, amount))
        return f"paid {amount}"


@pytest.fixture
def shop():
    return Shop()
