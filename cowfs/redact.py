"""Taking secrets out of command text before it is stored or shown. It knows the common shapes, not all."""

import re

_HIDDEN = rb"\1***"
_SECRET_WORD = rb"(?:pass(?:word|wd|phrase)|pwd|secret|token|api[-_]?key|access[-_]?key|private[-_]?key|credentials?)"
_VALUE = rb"""(?:'[^']*'|"[^"]*"|[^\s'";&|]+)"""
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rb"(://[^\s/:@]{0,200}:)[^\s/]+(?=@)",
        rb"(" + _SECRET_WORD + rb"\w{0,40}=)" + _VALUE,
        rb"(--[\w-]{0,40}" + _SECRET_WORD + rb"\s+)" + _VALUE,
        rb"((?:authorization|x-api-key):\s*(?:(?:bearer|basic|token)\s+)?)[^\s'\"]+",
        rb"(\b(?:mysql|mariadb)\w*\s[^\n;|&]{0,500}?(?<=\s)(?-i:-p))" + _VALUE,
        rb"(\bcurl\s[^\n;|&]{0,500}?(?<=\s)(?:-u|--user)\s*['\"]?[^\s:]+:)[^\s'\"]+",
        rb"(\b(?:sk-|gh[pousr]_|github_pat_|xox[abps]-|glpat-))[\w-]{16,}",
    )
]
_SECRET_FLAG = re.compile(rb"--[\w-]{0,40}" + _SECRET_WORD, re.IGNORECASE)
MAX_COMMAND_BYTES = 4096


def redact(text: bytes) -> bytes:
    # Cut generously first, so that a secret at the limit is still seen whole.
    text = text[: 2 * MAX_COMMAND_BYTES]
    for pattern in _PATTERNS:
        text = pattern.sub(_HIDDEN, text)
    return text[:MAX_COMMAND_BYTES]


def redact_arguments(arguments: list[bytes]) -> list[bytes]:
    program = arguments[0].rpartition(b"/")[2] if arguments else b""
    cleaned = []
    for previous, argument in zip([b"", *arguments], arguments[:256], strict=False):
        if _SECRET_FLAG.fullmatch(previous) or (program == b"curl" and previous in (b"-u", b"--user")):
            cleaned.append(b"***")
        elif program.startswith((b"mysql", b"mariadb")) and argument.startswith(b"-p") and argument != b"-p":
            cleaned.append(b"-p***")
        else:
            cleaned.append(redact(argument))
    return cleaned
