"""The classes that users see. Each method is written once, and runs from Python and compiled."""
