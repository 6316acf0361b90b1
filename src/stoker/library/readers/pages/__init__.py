"""PDFs and scans, which hold only marks at places: their lines, order and tables have to be found."""
