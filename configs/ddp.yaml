# Every GPU holds the whole model. For the motion recipes and world-small.
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 1
num_processes: 8
