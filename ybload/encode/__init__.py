"""Converted columns to binary COPY bytes. Nothing here touches a connection."""
