"""`transaction_rollback` for PostgreSQL."""
