"""Wardround's own strategies and baselines. They are plug-ins like anyone's."""
