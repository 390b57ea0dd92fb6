"""Where a lake's bytes live: a folder, a bucket or a web server."""
