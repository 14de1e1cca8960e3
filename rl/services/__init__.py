"""GRPO as three processes: an inference server, an orchestrator and a trainer."""
