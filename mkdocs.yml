site_name: skbip
theme: readthedocs
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Guides:
      - projecting.md
      - counts.md
      - recommending.md
      - event-logs.md
      - baskets.md
      - serving.md
      - null-models.md
      - tuning.md
  - Topics:
      - tables.md
      - pipelines.md
      - diversity.md
      - tangent.md
      - own-models.md
      - plotting.md
      - datasets.md
      - scale.md
      - progress.md
      - migrating.md
      - gallery.md
  - Evidence:
      - benchmarks.md
      - accuracy.md
      - graph-quality.md
      - quality.md
      - papers.md
  - Reference:
      - methods.md
      - metrics.md
      - api.md
      - architecture.md
      - contributing.md
