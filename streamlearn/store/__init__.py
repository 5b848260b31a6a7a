"""Tables and transactions. Only `sqlite` knows which database is in use."""
