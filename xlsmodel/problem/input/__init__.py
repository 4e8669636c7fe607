"""From the tables that people bring to records of plain numbers, in the order of time."""
