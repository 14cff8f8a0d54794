"""Bundled YAML files: `tasks/` to train, `methods/` to lay over them, and `studies/` to compare."""
