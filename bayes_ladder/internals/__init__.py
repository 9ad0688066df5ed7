"""Which undocumented names of other packages do we rely on?

A module for each package, with tests in tests/internals that fail when a name changes. Each
imports its package only when called, so that a fit which never needs it does not wait for it.
"""
