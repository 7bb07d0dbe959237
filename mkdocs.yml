site_name: numba_ep
site_description: MPI endpoints for Numba
theme:
  name: readthedocs
nav:
  - index.md
  - tutorial.md
  - launcher.md
  - embedding.md
  - sharing.md
  - porting.md
  - numba-mpi.md
  - calls.md
  - datatypes.md
  - collectives.md
  - communicators.md
  - windows.md
  - files.md
  - cluster.md
  - tools.md
  - testing.md
  - troubleshooting.md
  - limits.md
  - performance.md
  - measurements.md
  - reference.md
  - architecture.md
  - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            filters: ["!^_", "!^numba_type$"]
