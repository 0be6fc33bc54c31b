site_name: fastnn
site_description: Fast multilayer perceptrons for the CPU, with scikit-learn's API
site_dir: build/site
use_directory_urls: false

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The theme would otherwise load its fonts from another host.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
extra_css: [style.css]
extra:
  generator: false

hooks: [tools/site_pages.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, examples]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)' # so that "predict" finds "MLPRegressor.predict"
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [tools/site_docstrings.py]
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

# The API pages are added to "Reference" by tools/site_pages.py.
nav:
  - Getting started:
      - Overview: index.md
      - getting-started.md
      - differences.md
  - Choosing: choosing.md
  - How-to guides:
      - how-to/claims.md
      - how-to/forecast.md
      - how-to/surrogate.md
      - derivatives.md
      - monotonic.md
      - explain.md
      - how-to/autoencoder.md
      - how-to/retraining.md
      - how-to/mlflow.md
  - User guide:
      - Training:
          - data.md
          - training.md
          - solvers.md
          - losses.md
      - Raw tables:
          - auto.md
          - auto-columns.md
          - auto-forecasts.md
          - auto-accuracy.md
      - Using a model:
          - uncertainty.md
          - network.md
          - plot.md
          - files.md
          - export.md
      - Scaling up:
          - threads.md
          - large-data.md
          - dask.md
  - Theory:
      - examples.md
      - perceptron.md
      - threshold.md
      - error-surface.md
      - bayesian.md
  - Reference:
      - reference.md
      - performance.md
      - limits.md
      - file-format.md
      - changelog.md
  - Internals:
      - architecture.md
      - native.md
      - auto-recipe.md
      - contributing.md

not_in_nav: |
  /licence.md
  /scripts/
