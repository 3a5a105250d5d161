"""What a report has besides its rows: subtotals, a footer, and the titles of reports that were joined."""
