"""Every heuristic and word list. They run only when data enters, and a recipe overrides them."""
