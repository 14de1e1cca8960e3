"""What a model is trained on: tasks, their rows, their envs and their tools."""
