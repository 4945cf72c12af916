"""Text: reading the user's, ordering it, keeping it text in a spreadsheet, and showing figures."""

import math
import re
from pathlib import Path

import charset_normalizer

from wardround.errors import InputError

MAX_FILE_BYTES = 16 * 2**30
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def read_text(path: Path) -> str:
    """A file's text, from UTF-8, UTF-16 or Windows-1252."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**30} GiB.")
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    text = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{path} is not a text file. Save it as CSV or TOML in UTF-8.")
    return str(text)


def natural(text: str) -> tuple[int, float, list[str], str]:
    """A sort key: numbers by value, then words, with `site 2` before `site 10`."""
    if _NUMBER.fullmatch(text):
        return 0, float(text), [], text
    return 1, 0.0, [part.zfill(20 * part.isdigit()) for part in re.split(r"(\d+)", text)], text


def inert(text: str) -> str:
    """The text, with an apostrophe in front where a spreadsheet would run it as a formula."""
    formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if formula else text


def live(text: str) -> str:
    """The reverse of `inert`."""
    return text[1:] if inert(text[1:]) == text else text


def title(name: str) -> str:
    """A metric's name for people: `last_value_rmse` is `Last value RMSE`."""
    spelled = {"wcc": "wCC", "brier": "Brier score", "coverage": "90% interval coverage"}
    spelled |= {word: word.upper() for word in ("rmse", "mae", "pcc", "auc")}
    spelled["ge"] = "from grade"
    text = " ".join(spelled.get(word, word) for word in name.split("_"))
    return text if text.startswith("wCC") else text[0].upper() + text[1:]


def figure(value: float) -> str:
    """Three significant digits, or all of a larger number's whole ones; a dash if undefined."""
    if not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value + 0.0:#.3g}"
