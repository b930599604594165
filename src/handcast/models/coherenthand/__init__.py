"""CoherentHand (Boote et al., 2026) alone: a VLM-guided codebook, an indexer and a flow decoder, with their losses.

docs/architecture.md says of each part what is published, and what we decided where the paper is silent.
"""
