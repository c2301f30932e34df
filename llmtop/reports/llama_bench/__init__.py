"""The report on what llama-bench and llama-batched-bench printed."""
