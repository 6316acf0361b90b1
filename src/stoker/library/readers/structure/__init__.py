"""What the readers share to find a text's paragraphs, titles and tables."""
