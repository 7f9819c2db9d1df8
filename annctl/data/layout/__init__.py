"""Detection of headers, totals and other non-data rows."""
