"""A Hugging Face model as a module that can be trained."""
