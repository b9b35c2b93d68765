"""A server's prompts as slash commands."""

import re
import secrets
from collections.abc import Sequence

from msgspec import Struct

from hermesd.agent import Turn
from hermesd.core.entries import CallEnded, CallView, Part
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.core.frontend import CallAllowed, CallStarted
from hermesd.features.mcp.offers import RemotePrompt
from hermesd.features.mcp.server import Server

# Quotes count only around a whole value, since prose is full of apostrophes.
_WORD = re.compile(r"""(?:([\w.-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")


class PromptCommand(Struct, frozen=True):
    name: str
    server: Server
    prompt: RemotePrompt

    @property
    def hint(self) -> str | None:
        return " ".join(name if needed else f"[{name}]" for name, needed in self.prompt.arguments.items()) or None

    async def expand(self, turn: Turn, text: str) -> Sequence[Part]:
        """Fetches the prompt. That shows as a call, which gives the server's questions a place."""
        arguments, call_id = self._arguments(text), f"prompt-{secrets.token_hex(6)}"
        view = CallView(f"Get the prompt {self.name}", "fetch")
        parts: Sequence[Part] = ()
        turn.publish(CallStarted(call_id, view))
        turn.publish(CallAllowed(call_id))
        try:
            parts = await self.server.request(turn, call_id, lambda c: c.get_prompt(self.prompt.name, arguments))
        finally:
            turn.publish(CallEnded(call_id, bool(parts), "", view))
        if not parts:
            raise HermesError(f"The prompt {self.name} is empty.")
        return parts

    def _arguments(self, text: str) -> dict[str, str]:
        """Reads the arguments, by name or in order. The last one takes all the words that are left."""
        wanted, given, loose = self.prompt.arguments, {}, []
        for word in _WORD.finditer(text):
            value = word[2] or word[3] or word[4] or ""
            if word[1] in wanted:
                given[word[1]] = value
            else:
                loose.append((word, word[0] if word[1] else value))
        free = [name for name in wanted if name not in given]
        given |= {name: value for name, (_, value) in zip(free, loose, strict=False)}
        if free and len(rest := loose[len(free) - 1 :]) > 1:
            given[free[-1]] = text[rest[0][0].start() : rest[-1][0].end()]
        if missing := [name for name, needed in wanted.items() if needed and name not in given]:
            raise InvalidInput(f"This prompt needs {', '.join(missing)}: `/{self.name} {self.hint}`")
        return given


def commands_of(servers: Sequence[Server]) -> dict[str, PromptCommand]:
    commands: dict[str, PromptCommand] = {}
    for server in servers:
        for prompt in server.offers.prompts:
            name = ":".join(re.sub(r"[^\w.-]+", "-", part) for part in (server.name, prompt.name))
            commands.setdefault(name, PromptCommand(name, server, prompt))
    return commands
