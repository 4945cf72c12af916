"""The run folder: checkpoints, tables, the model and the report."""
