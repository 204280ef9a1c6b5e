"""The processes that act: Celery workers under per-plan locks, the intake, and the sweeper."""
