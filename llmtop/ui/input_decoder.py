"""Turns a terminal's bytes into events. What is garbled is lost, and all around it is kept."""

import codecs
from collections.abc import Iterator

from textual._xterm_parser import XTermParser
from textual.message import Message


class InputDecoder:
    def __init__(self) -> None:
        # A terminal set to Latin-1 sends bytes that are no UTF-8, and so do the clicks of an old one.
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._parser = XTermParser()

    def feed(self, packet: bytes) -> Iterator[Message]:
        for character in self._utf8.decode(packet):
            try:
                yield from self._parser.feed(character)
            except (ValueError, OverflowError, ZeroDivisionError):
                # A key beyond Unicode, or a click on a terminal that gave its size as 0 pixels. It ends the parser.
                self._parser = XTermParser()
        yield from self._parser.tick()
