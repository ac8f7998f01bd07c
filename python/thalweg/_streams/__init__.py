"""Learning from one chunk at a time.

All that a stream knows is in a dict of plain numbers and arrays, which is what gets pickled. The
objects here only cache what follows from it, and change it only once a chunk has succeeded.
"""
