"""The contract of a loss, and the losses for comparisons and pre-training."""
