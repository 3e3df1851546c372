"""An environment as people have one: a list of its packages, a lock file, or its folder."""

from bisector.builds.listings.listing import Listing
from bisector.builds.listings.of_conda import names_on_the_index
from bisector.builds.listings.recognising import index_of, read

__all__ = ["Listing", "index_of", "names_on_the_index", "read"]
