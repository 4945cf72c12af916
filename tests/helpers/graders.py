"""Graded items, and comparisons of them."""

from helpers import graded_items, judgments

DATA = {
    "item": "item",
    "site": "clinic",
    "features": ["x*"],
    "targets": ["grade"],
    "kind": "grade",
    "split": "split",
}
ITEMS = graded_items()
PAIRS = judgments(ITEMS)
UNGRADED = ITEMS.assign(grade=ITEMS["grade"].where(ITEMS["split"] != "train"))
