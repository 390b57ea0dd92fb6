"""Looking after a lake: verify, repair, gc and history."""
