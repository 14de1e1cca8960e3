"""Training an agent that is written against OpenAI's API, as it is."""
