"""Notices that a team has failed or is deadlocked, ends its waits and says why."""
