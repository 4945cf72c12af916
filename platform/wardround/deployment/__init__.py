"""A study as a Flower app, for real sites: `export`, and what the app then runs."""
