# `make docs` builds the site. The paths in `nav` start at the repository's root: see the hook.
site_name: headrace
site_dir: build/site
use_directory_urls: false
hooks: [docs/tools/site_pages.py]
extra_css: [docs/tools/site.css]

theme:
  name: material
  font: false # web fonts would open an outside connection
  icon:
    logo: material/waves
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: indigo }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo }

plugins:
  - search:
      separator: '[\s\-.,:()\[\]=`/]+' # so that "predict" finds hr.predict

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as on GitHub

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - First steps:
      - Overview: README.md
      - docs/first-steps/install.md
      - docs/first-steps/first-model.md
      - docs/first-steps/guide.md
      - docs/first-steps/building.md
      - docs/first-steps/migrating.md
  - Tasks:
      - docs/tasks/data.md
      - docs/tasks/evaluating.md
      - docs/tasks/editing.md
      - docs/tasks/fine-tuning.md
      - docs/tasks/layers.md
      - docs/tasks/training.md
      - docs/tasks/gradients.md
      - docs/tasks/preprocessing.md
      - docs/tasks/uncertainty.md
      - docs/tasks/quantisation.md
      - docs/tasks/debugging.md
      - docs/tasks/saving.md
      - docs/tasks/exporting.md
      - docs/tasks/deployment.md
  - Reference:
      - docs/reference/command.md
      - Python API: docs/reference/api.md # the hook adds a page for each namespace
      - Formats:
          - docs/reference/formats/index.md
          - docs/reference/formats/tensorflow.md
          - docs/reference/formats/saved-models.md
          - docs/reference/formats/keras.md
          - docs/reference/formats/onnx.md
          - docs/reference/formats/tflite.md
          - docs/reference/formats/samediff.md
          - docs/reference/file-format.md
      - Ops:
          - docs/reference/ops/tensorflow.md
          - docs/reference/ops/keras.md
          - docs/reference/ops/onnx.md
          - docs/reference/ops/tflite.md
          - docs/reference/ops/samediff.md
          - docs/reference/ops/hr.md
      - docs/reference/maths.md
      - docs/reference/images.md
      - docs/reference/strings.md
      - docs/reference/platforms.md
      - docs/performance.md
      - docs/reliability.md
  - Project:
      - CHANGELOG.md
      - SECURITY.md
      - docs/architecture.md
      - docs/kernels.md
      - docs/extending.md
      - CONTRIBUTING.md
      - benchmarks/README.md
      - Examples:
          - examples/digits/README.md
          - examples/embeddings/README.md
          - examples/saliency/README.md
          - examples/tables/README.md
          - examples/text_classifier/README.md
          - examples/text_generation/README.md
          - examples/uncertainty/README.md
