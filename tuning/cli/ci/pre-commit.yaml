# Turn it on with `pre-commit install`. It runs the nodetune on your PATH.
repos:
  - repo: local
    hooks:
      - id: nodetune-validate
        name: nodetune validate
        language: system
        entry: nodetune validate inventory/hosts.yaml # add any other inventories
        files: ^profiles/.*\.ya?ml$
        always_run: true # a deleted profile breaks the inventory, and is no file to pass
        require_serial: true
