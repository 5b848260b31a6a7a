"""The dashboard: a static page, and the two routes that only it uses."""
