site_name: fgboost
theme:
  font: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            merge_init_into_class: true
            docstring_options:
              warnings: false
markdown_extensions:
  - pymdownx.superfences
validation:
  anchors: warn
nav:
  - The idea: index.md
  - Quick start: quick-start.md
  - Guides:
      - Write a loss: write-a-loss.md
      - Distributions and quantiles: distributions.md
      - Parameters of a loss: loss-parameters.md
      - Write a learner: write-a-learner.md
      - Write a direction or a step rule: write-a-rule.md
      - Structured models: structured-models.md
      - Step by hand: step-by-hand.md
      - How to choose: choose.md
      - Tables: tables.md
      - Inspect a model: inspect.md
      - Take a model elsewhere: export.md
      - Descent: descent.md
      - Blends: blends.md
      - Compare methods: compare.md
      - Dask: dask.md
      - From XGBoost or LightGBM: from-xgboost.md
  - Experiments: experiments.md
  - Reference:
      - The algorithm: algorithm.md
      - Performance: performance.md
      - Limits: limits.md
      - Model files: model-file.md
      - API: api.md
      - Architecture: architecture.md
