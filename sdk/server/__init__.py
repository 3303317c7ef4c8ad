"""The HTTP server behind `edgecap serve`."""
