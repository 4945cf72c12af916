"""A model's life after its run: predictions, updates, and forgetting a patient."""
