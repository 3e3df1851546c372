"""The user's `step()` file, for a worker process that is sent one of its functions or classes.

The measured process never imports this: _mxbisect_step.py makes its module of the same name.
"""

__import__("_mxbisect_step").set_up_worker(globals())
