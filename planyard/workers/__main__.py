"""`python -m planyard.workers [HOST]`: Celery for the local yard, or for one host of a fleet."""

import sys

from planyard.workers.app import main

main(*sys.argv[1:2])
