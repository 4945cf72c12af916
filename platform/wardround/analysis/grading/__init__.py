"""The page on which graders label items, and the choice of items and pairs for it."""
