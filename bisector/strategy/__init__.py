"""The statistics and the choice of the next run. Nothing here does I/O or reads a clock.

All of it works on the natural logarithms of costs, where lower is better. A *loss* is the
difference of two such values, so a loss of 0.05 is a slowdown of about 5%.
"""
