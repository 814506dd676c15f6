"""Shopper events: the event log, real-time activity, results and experiments.

There are two entry points: `EventLog` for reports and administration, and `EventTracker` for a serving worker.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
