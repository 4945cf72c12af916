"""The coordinator's side: a Flower ServerApp that knows only a `Grid` and never sees a row."""
