"""RLlib's old API stack, as adapters over the core: models, policies, envs, settings and result keys."""
