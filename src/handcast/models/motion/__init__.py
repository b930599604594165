"""CoherentHand: a VLM-guided codebook, an indexer and a flow decoder. docs/architecture.md maps it."""
