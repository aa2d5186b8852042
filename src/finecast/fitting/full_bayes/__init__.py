"""The link as a PyMC model. Nothing else imports PyMC, and this is imported only when needed."""

from finecast.pytensor_cache import ensure_cache_directory

ensure_cache_directory()
