"""Loading several tables in one transaction."""
