# DeepSpeed ZeRO-2: gradients and optimiser are sharded. For world-paper, after `pip install deepspeed`.
# On one GPU, set offload_optimizer_device to cpu.
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 1
num_processes: 8
deepspeed_config:
  zero_stage: 2
  gradient_accumulation_steps: 1
  gradient_clipping: 1.0
  offload_optimizer_device: none
  offload_param_device: none
