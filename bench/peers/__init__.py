"""The programs that load through each peer. Each imports only what its peer needs."""
