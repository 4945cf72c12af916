"""A hospital's side: a Flower ClientApp that owns its rows."""
