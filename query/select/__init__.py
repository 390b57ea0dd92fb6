"""From a query's result to items, and from items to others."""
