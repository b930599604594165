"""Our own network, which carries a sentence through to its end. docs/architecture.md describes it."""
