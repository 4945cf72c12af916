"""A small cohort of fundus images."""

from wardround_scenarios.sources.synthetic_fundus import SyntheticFundus

COHORT = SyntheticFundus(patients=20, size=16)
TABLE, PIXELS = COHORT.table(), COHORT.images()
EYES = {"patient": "id", "site": "clinic", "series": "eye", "time": "day", "features": []}
EYES |= {"targets": ["grade"], "kind": "grade"}
