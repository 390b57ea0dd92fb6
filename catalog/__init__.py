"""What a lake holds, and how data gets into it."""
