"""Records a learner's gradient step from its torch code, and replays it without Python.

`compiler.py` is the way in. It decides what is captured, and `program.py` gives the graph to an executor.
"""
