"""Programs and models as executables: loading, saving and running them."""
