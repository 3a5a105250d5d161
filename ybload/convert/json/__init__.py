"""Any field as JSON."""
