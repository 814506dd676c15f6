"""SQL storage of the event log, with the same statements for SQLite and PostgreSQL.

The modules are loaded lazily, so that a process that has no event log never imports SQLAlchemy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
