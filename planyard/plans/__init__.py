"""Plans and their log: the state machine, the tables that hold it, and the one way in."""
