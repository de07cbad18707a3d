site_name: hookbus
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [.ci/reference.py]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences: [{name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format }]
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            show_signature_annotations: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_options: {warnings: false}

nav:
  - index.md
  - tutorial.md
  - examples/README.md
  - Guides:
      - migrating.md
      - service.md
      - loops.md
      - tools.md
      - bridges/mcp.md
      - models.md
      - conversations.md
      - context.md
      - policies.md
      - rules.md
      - injection.md
      - stores.md
      - console.md
      - trace.md
      - replay.md
      - bridges/otel.md
      - testing.md
      - actors.md
      - bridges/relay.md
      - scaling.md
      - bridges/claude-code.md
      - bridges/callbacks.md
  - Reference:
      - agent.md
      - events.md
      - guarantees.md
      - limits.md
      - cli.md
      - journal.md
      - benchmarks.md
      - glossary.md
      - architecture.md
      - contributing.md
