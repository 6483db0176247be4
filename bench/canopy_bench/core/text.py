"""Users' text in a terminal, Markdown, LaTeX and spreadsheets, where it must stay text."""

import re
from collections.abc import Sequence

_LATEX_NAMES = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def printable(text: object) -> str:
    """Puts users' text on one line, without the characters that steer a terminal or reorder a page."""
    return re.sub("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", " ", str(text))


def markdown_text(text: object) -> str:
    """Entities serve in tables, headings and links alike. GitHub would link an @name, a #12 or a URL."""
    special = r"[\\`*\[\]<>&|~$#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )"
    return re.sub(special, lambda match: f"&#{ord(match[0])};", printable(text))


def latex_text(text: object) -> str:
    def escaped(match: re.Match[str]) -> str:
        character = match[0]
        if character in _LATEX_NAMES:
            return f"\\{_LATEX_NAMES[character]}{{}}"
        # After a row's end, a bare [ or * would be read as that command's option.
        return f"{{{character}}}" if character in "[]*" else f"\\{character}"

    return re.sub(r"[\\~^<>|&%$#_{}\[\]*]", escaped, printable(text))


def spreadsheet_text(text: object) -> str:
    """A leading apostrophe keeps a spreadsheet from reading a formula."""
    plain = printable(text)
    return f"'{plain}" if plain.lstrip().startswith(("=", "+", "-", "@")) else plain


def first_few(names: Sequence[object], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest
