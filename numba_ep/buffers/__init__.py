"""One description for every kind of buffer, from compiled code and from Python, and its copies."""
