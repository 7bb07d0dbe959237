"""Moves messages between endpoints: inboxes, matching, requests, progress and waiting.

All of an endpoint's queues change under its lock, whose holder is the consumer of its inbox.
Nothing waits for another endpoint while it holds a lock, and no thread holds two.
"""
