"""What the yard does for each request. Locks, retries and publishing are the caller's business."""
