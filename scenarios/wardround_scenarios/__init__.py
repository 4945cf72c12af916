"""From a table of visits to one Avalanche benchmark per site: readers, splits, sites, streams."""
