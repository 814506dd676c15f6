from .server.factory import create_app as create_app
