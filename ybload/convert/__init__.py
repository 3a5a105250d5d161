"""Arrow columns to COPY data, plus the rows that do not fit and why. Start at choose.py."""
