"""The console: the server's half of the page that `hookbus serve` shows. The other half is in `../page/`."""
