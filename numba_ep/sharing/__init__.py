"""Runs users' parallel loops: on the launching thread, on waiting siblings and on spare threads."""
