from pathlib import Path

import pytest

from puffer.system.text import read_utf8

BODIES = ["", "[train]\nhorizon = 8\n", "######\n#@ $.#\n######\n\n" * 500]
WESTERN = ["café", "°", "\xa0", "naïve €5", "“x”", "Größe ±5%"]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *((name, [*WESTERN, "日本語", "→ ✓", "😀"]) for name in ("utf-8", "utf-8-sig", "utf-16")),
        ("cp1252", WESTERN),
        ("latin-1", ["café", "Ü", "é\x81"]),
    ],
)
def test_text_reads_as_it_was_written(encoding, words):
    for text in (f"{body}tag = {word}\n" for body in BODIES for word in words):
        Path("file").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_utf8(Path("file"), 1 << 20).decode() == text
