"""From the rows of any format to events: types, fields and times."""
