"""What the formats with a row on each line share: decompressing, decoding and cutting into blocks."""
