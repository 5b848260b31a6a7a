"""Tables and transactions. What is particular to one database is in `sqlite` or `postgres`, but for a few statements."""
