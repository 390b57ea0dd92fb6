"""What a lake holds: snapshots, tables, stream records, edits and commits."""
