"""Plain data that every other package reads: types, paths, recipes, plans and file formats."""
