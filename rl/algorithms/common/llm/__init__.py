"""What GRPO and supervised training of language models share."""
