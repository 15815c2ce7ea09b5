site_name: trax_rl_ext
use_directory_urls: false  # So that the pages also open as files.
hooks: [docs/hooks.py]
exclude_docs: "*.py*"
extra_css: [site.css]
watch: [README.md, trax_rl_ext]

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false  # Nothing is fetched from elsewhere.
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Learning:
      - tutorial.md
      - concepts.md
      - runs.md
      - environments.md
      - layers.md
      - own_networks.md
      - losses.md
      - new_algorithm.md
      - tuning.md
      - discovery.md
  - Algorithms:
      - trainers.md
      - algorithms/policy_gradient.md
      - algorithms/a2c.md
      - algorithms/ppo.md
      - algorithms/trpo.md
      - algorithms/awr.md
      - algorithms/sampling_awr.md
      - algorithms/dqn.md
      - algorithms/pqn.md
      - algorithms/sac.md
      - algorithms/crossq.md
      - algorithms/td3.md
      - algorithms/mpo.md
      - algorithms/iql.md
      - algorithms/maml.md
  - What algorithms share:
      - replay.md
      - q_networks.md
      - offline.md
      - memory.md
  - Experiments:
      - scale.md
      - control.md
      - reports.md
      - trackers.md
      - export.md
      - guarantees.md
      - results.md
  - Coming from elsewhere:
      - other_libraries.md
      - trax.md
  - Parts and the core:
      - parts.md
      - core.md
  - The project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
