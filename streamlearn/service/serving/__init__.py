"""What only a daemon needs: group commit, idempotency keys, a client's requests, followed sources and upkeep."""
