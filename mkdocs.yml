site_name: vemodels
site_description: Value-equivalent models and general value discrepancies
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.superfences
  - pymdownx.highlight
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_members_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            members_order: source
            filters: # Besides private names, the methods that only vemodels itself calls.
              - "!^_[^_]"
              - "!^(act_in|acting_in|as_action|check_fits|check_same|default_weights|draw|equivalent)$"
              - "!^(exact_value|first|has|in_float64|init_state|next|or_random|seen_spaces|split)$"
              - "!^(starting_at|suited_to|trainer|unrounded|varying|with_state)$"
            heading_level: 1
            docstring_options: { warn_missing_types: false }
nav:
  - index.md
  - install.md
  - Tutorials:
      - Catch and Four Rooms: tutorial-tabular.md
      - Cart-pole: tutorial-cart-pole.md
      - From pixels to a policy: tutorial-pixels.md
      - A POMDP: tutorial-pomdp.md
  - Models:
      - choosing.md
      - models.md
      - assess.md
  - Policies:
      - policies.md
      - planners.md
      - improve.md
  - Memory:
      - your-state.md
      - learned-memory.md
      - memory.md
      - compare.md
      - ppo.md
  - Bring your own:
      - your-environment.md
      - your-log.md
      - pomdp-files.md
      - your-parts.md
  - Evidence:
      - results.md
      - memory-results.md
      - suite.md
      - benchmarks.md
  - Reference:
      - commands.md
      - tasks.md
      - formats.md
      - architecture.md
  - API:
      - vemodels: api/vemodels.md
      - vemodels.losses: api/losses.md
      - vemodels.gvd: api/gvd.md
      - vemodels.markov: api/markov.md
      - vemodels.memories: api/memories.md
      - vemodels.environments: api/environments.md
      - vemodels.planners: api/planners.md
      - vemodels.experiments: api/experiments.md
