"""What endpoints and pass-through both take: groups, users' operations, a collective's call."""
