"""Talks to a yard over HTTP: requests, retries and waiting. Knows no terminal."""
