"""The compiled read loop."""
