from .log import EventLog as EventLog
