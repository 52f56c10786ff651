"""From the rows of any format to events: types, paths, mapping and times."""
