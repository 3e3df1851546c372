"""An environment as people have one: a list of its packages, a lock file, or its folder."""

from bisector.builds.listings.listing import Listing
from bisector.builds.listings.recognising import read

__all__ = ["Listing", "read"]
