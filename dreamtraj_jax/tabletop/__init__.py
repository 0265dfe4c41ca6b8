"""A simulated tabletop that needs no display or GL.

The world frame has its origin at the middle of the table top: x to the viewer's right, y away, z up.
"""
