"""Paimon tables, planned and merged by pypaimon-rust."""
