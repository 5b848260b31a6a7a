"""The one API behind every door. `database.Database` is its face."""
