site_name: rl
use_directory_urls: false # So that site/index.html works without a server.
theme:
  name: readthedocs
  highlightjs: false
hooks: [tools/docs_site.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warnings: false}
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
markdown_extensions:
  - pymdownx.highlight: {use_pygments: false}
  - pymdownx.superfences
  - toc:
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start here:
      - Overview: index.md
      - install.md
      - Tutorial: tutorial.md
      - algorithms.md
      - from-rllib.md
      - from-sb3.md
  - Guides:
      - Envs: [envs.md, simulators.md, external.md]
      - Running experiments: [experiments.md, evaluation.md, tune.md, checkpoints.md, deploying.md]
      - Kinds of training: [off-policy.md, offline.md, multi-agent.md, games.md]
      - Your own code, and speed: [models.md, compiling.md, scaling.md, weight-store.md]
      - Language models:
          - llm.md
          - llm-models.md
          - llm-agents.md
          - llm-games.md
          - llm-distillation-and-dpo.md
          - llm-rollouts.md
          - llm-services.md
          - check-your-setup.md
  - Reference:
      - command.md
      - config-files.md
      - settings.md
      - results.md
      - api.md
      - llm-reference.md
      - benchmarks.md
      - learning.md
      - process.md
      - architecture.md
