"""The store: every model that is known by a name. Listing, pulling, creating and removing them."""
