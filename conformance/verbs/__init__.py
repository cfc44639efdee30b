"""Carrying calls out, here or on the peer: the only code that touches pyverbs.

Importing `discovery` or `peer` does not import it, so cases can be listed on a machine without.
"""
