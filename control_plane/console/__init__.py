"""The web console. Each module in this package registers its views on a shared blueprint."""

import importlib
import pkgutil

from flask import Flask
from jinja2 import StrictUndefined

from control_plane.console import blueprint, localization, sessions
from control_plane.console.errors import render_error_page
from control_plane.services import ControlPlane

__all__ = ["register_console", "render_error_page"]


def register_console(app: Flask, plane: ControlPlane) -> None:
    """Import every view module, configure Jinja, and register the console's blueprint on `app`."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.undefined = StrictUndefined
    sessions.register_sessions(app, plane)
    localization.register_localization(app)
    app.register_blueprint(blueprint.console)
