"""From items to lazy arrays."""
