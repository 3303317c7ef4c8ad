"""What happened, in one SQLite file. Nothing here needs the [serve] extra."""
