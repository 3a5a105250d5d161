"""Writing chunks to the table, inside one transaction of one connection. Start at writer.py."""
