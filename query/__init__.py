"""From SQL to selections, arrays, batches, scores and pictures."""
