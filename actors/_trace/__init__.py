"""A journal as people read it: one model for `hookbus trace`, its page and the console."""
