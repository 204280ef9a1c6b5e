"""Keeps parcels, which are sets of named files, in the store that a fleet's hosts share."""
