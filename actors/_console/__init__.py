"""The web app of `hookbus serve`. The pages that it serves are in `static/`."""
