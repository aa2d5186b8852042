site_name: finecast
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/hooks.py]
exclude_docs: "*.py"
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
nav:
  - index.md
  - Getting started: guide.md
  - How to: [checks.md, design.md, inference.md, reports.md, emulators.md, fields.md, levels.md, studies.md, commands.md, beliefs.md]
  - Reference: [method.md, api.md, tables.md, benchmarks.md, CHANGELOG.md]
  - Contributing: architecture.md
