"""Printing. File names and commands are untrusted, so no control character in them reaches the terminal."""

import json
import sys
from typing import Any, TextIO


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(map(_escape, text))


def say(line: str = "", stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if stream is not None:
        stream.write(printable(line).encode(stream.encoding, "backslashreplace").decode(stream.encoding) + "\n")


def complain(line: str) -> None:
    say(f"cowfs: {line}", sys.stderr)


def print_json(report: dict[str, Any]) -> None:
    print(json.dumps(report))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def shortened(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."
