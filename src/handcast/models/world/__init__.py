"""The world model as users meet it, whichever its architecture."""
