"""Running a cube's sections, and writing what they yield as a page and its files."""
