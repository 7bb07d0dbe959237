"""The native side of communicators: queries, and making and freeing them."""
