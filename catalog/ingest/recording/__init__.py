"""Recording: clips go from the caller to a journal on disk, and from there into the lake."""
