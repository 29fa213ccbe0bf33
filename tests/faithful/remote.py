"""The test's end of a conversation with the worker."""

import ast
from typing import Any

from tests.support.sandbox import Conversation


class Remote:
    """`remote.name(*arguments)` calls the worker's function of that name."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            self._conversation.send(f"{(name, arguments)!r}\n")
            self._conversation.expect("<reply>")
            return ast.literal_eval(self._conversation.expect("\n"))

        return call
