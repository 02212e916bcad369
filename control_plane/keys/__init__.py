"""Gateway keys and teams."""
