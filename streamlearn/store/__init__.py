"""Tables and transactions. `sqlite` and `postgres` hold all but a few statements of what differs between them."""
