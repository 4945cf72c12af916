"""Classical baselines. All but the last value need pooled data. Libraries load when one is fit."""
