"""`transaction_rollback` for SQLite."""
