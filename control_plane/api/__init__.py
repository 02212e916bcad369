"""The JSON API. Each module of this package adds its routes to one shared blueprint."""

import importlib
import pkgutil

from apiflask import APIFlask

from control_plane.api.blueprint import api
from control_plane.api.openapi import complete_spec
from control_plane.api.strict_json import StrictJsonProvider


def register_api(app: APIFlask) -> None:
    """Import the route modules, and register the blueprint and the OpenAPI settings on `app`."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    app.json = StrictJsonProvider(app)
    app.openapi_version = "3.1.0"
    app.config.update(AUTO_SERVERS=False, AUTO_OPERATION_ID=True)
    app.spec_processor(complete_spec)
    app.register_blueprint(api)
