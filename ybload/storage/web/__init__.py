"""One file at an http:// or https:// URL."""
