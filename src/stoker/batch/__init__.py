"""Files of requests, answered to the same bytes wherever they run."""
