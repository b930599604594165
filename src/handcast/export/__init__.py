"""Episodes and predictions, written out for other tools and for people."""
