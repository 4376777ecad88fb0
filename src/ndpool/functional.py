"""Where pickles of the first release look for the pooling functions."""

from ndpool.api.pooling import *  # noqa: F403
