"""Makes runs, and compares two builds by them.

`rounds.Measurer.run` is the one function that makes a run which is judged, and
`comparing.compare` is the one loop that repeats it until a comparison is decided.
"""
