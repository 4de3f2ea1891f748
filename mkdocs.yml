site_name: ndfuse
site_description: Faster NumPy programs with no change to them, and arrays that run as fused kernels
strict: true

# There is no `nav`, so every page under docs/ is listed.
theme:
  name: material
  font: false
  features: [content.code.copy, toc.follow]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [tools/reference_extensions.py]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_toc: true
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
