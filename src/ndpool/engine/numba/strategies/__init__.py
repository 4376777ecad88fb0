"""For each CPU kernel: which problems it accepts, and how its work is cut into units."""
