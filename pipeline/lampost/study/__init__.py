"""A checked study, and the plan of its run: what is stored, what is stale and what is still to do."""
