"""The one API behind every interface. `database.Database` is its face."""
