"""Mail, and the files attached to it."""
