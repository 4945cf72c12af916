"""Wardround's own strategies, one per file. They are plug-ins like anyone's."""
