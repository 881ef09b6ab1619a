"""The reader of Sysprof captures.

Sysprof calls each unit of its file a frame. Here it is a record, and a frame is a stack frame.
"""
