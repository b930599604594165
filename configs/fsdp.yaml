# Weights, gradients and optimiser are sharded, block by block. For world-paper.
# handcast shards the network itself, so no other option of fsdp_config is read.
distributed_type: FSDP
mixed_precision: bf16
num_machines: 1
num_processes: 8
fsdp_config:
  fsdp_version: 2
