"""Open Sound Control. Numbers travel apart from text, as TouchDesigner's CHOP takes no text."""

import asyncio
import itertools
from contextlib import suppress

from pythonosc.udp_client import SimpleUDPClient

from iconcap_edge._errors import SetupError
from iconcap_edge.serve._exhibit import Showing
from iconcap_edge.serve._settings import host_and_port


class Osc:
    def __init__(self, addresses: list[str]) -> None:
        self._clients = []
        for address in addresses:
            try:
                self._clients.append(SimpleUDPClient(*host_and_port(address)))
            except (OSError, UnicodeError) as error:
                raise SetupError("bad_setting", f"osc: cannot reach {address}: {error}") from error

    def announce(self, showing: Showing | None) -> None:
        """A patch may put the text straight on a wall, so a guess is not sent."""
        result = showing.result if showing and showing.result.status == "ok" else None
        subject = next((s for s in result.subjects if s.accepted), None) if result else None
        self._send("caption", result.caption if result else "")
        self._send("notation", subject.notation if subject else "")
        self._send("confidence", float(subject.confidence) if subject else 0.0)
        self._send("approved", int(bool(result and result.origin == "approved")))
        self._send("status", showing.result.status if showing else "cleared")
        self._send("active", int(bool(result)))

    async def beat(self) -> None:
        for count in itertools.count() if self._clients else ():
            self._send("heartbeat", count % (1 << 24))  # exact in a receiver's 32-bit float
            await asyncio.sleep(1)

    def _send(self, name: str, value: str | float) -> None:
        for client in self._clients:
            with suppress(OSError):  # the receiver or the network may be down for a while
                client.send_message(f"/iconcap/{name}", [value])
