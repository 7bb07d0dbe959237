"""Makes teams of endpoints, runs functions on them and ends them."""
