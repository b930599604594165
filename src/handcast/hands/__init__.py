"""The skeleton, hand models and fitting. Only `skeleton` can be imported without torch."""
