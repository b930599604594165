"""From a picture and a sentence to points in 3D. Frozen networks say what and where, and geometry says how far."""
