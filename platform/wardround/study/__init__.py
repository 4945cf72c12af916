"""A study: what to learn, from which table, how. Needs neither torch nor pandas."""

from wardround.study.files import load_study, study_text
from wardround.study.schema import Study

__all__ = ["Study", "load_study", "study_text"]
