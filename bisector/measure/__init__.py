"""Makes one sound run, or one pair that takes turns."""
