"""Finding a phrase in any key, and pieces like another."""
