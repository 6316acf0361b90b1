"""What every HTTP request and answer passes through."""
