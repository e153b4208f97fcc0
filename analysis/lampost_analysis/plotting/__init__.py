"""What figures share: labels, the style, and curves through a table of cells."""
