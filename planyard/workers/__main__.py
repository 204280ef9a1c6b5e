"""`python -m planyard.workers`."""

from planyard.workers.app import main

main()
