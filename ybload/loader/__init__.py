"""A load from its checks to its commit, over one connection or several."""
