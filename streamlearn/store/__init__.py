"""Tables and transactions. Only `sqlite` and `postgres` know which database is in use."""
