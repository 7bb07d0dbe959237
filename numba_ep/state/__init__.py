"""The records that the layers above share, by owner, with their pools and locks."""
