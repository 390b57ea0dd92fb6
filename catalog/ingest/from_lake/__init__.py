"""A lake as the source of another: its catalog is listed, and its arrays are copied as they are."""
