"""Our HTTP servers: a model behind OpenAI's routes, and tasks behind AgentRL's."""
