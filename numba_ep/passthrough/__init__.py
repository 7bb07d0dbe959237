"""Pass-through communicators: each call becomes the library's own function of the same name."""
