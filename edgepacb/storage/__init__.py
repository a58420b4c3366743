"""Files and SQLite databases that survive a crash."""
