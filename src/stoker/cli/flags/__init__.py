"""What commands take: flags, arguments and piped text."""
