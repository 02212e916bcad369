"""Loads the providers from a mapping or a file, and follows changes to the file."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from runtime_agent.common.background import OutageLogger, log
from runtime_agent.common.file_watcher import FileWatcher
from runtime_agent.errors import ConfigError, StartupError
from runtime_agent.providers.endpoint import EndpointsByProvider, ProviderFunction
from runtime_agent.providers.loader import build_endpoints, parse_providers_file
from runtime_agent.rules import document

type Providers = str | os.PathLike[str] | Mapping[str, Mapping[str, Any] | ProviderFunction]


class ProviderSource:
    """Passes the endpoints to `on_change` now, and again whenever their file changes and is valid.

    A provider that the file drops while the live release needs it keeps its last endpoint. If the file is
    invalid at the start, `inherited_endpoints` are used; with none, the constructor raises `StartupError`.
    """

    def __init__(
        self,
        providers: Providers,
        env: Mapping[str, str],
        on_change: Callable[[EndpointsByProvider], None],
        get_required_providers: Callable[[], set[str]],
        inherited_endpoints: EndpointsByProvider,
    ) -> None:
        self._env = env
        self._on_change = on_change
        self._get_required_providers = get_required_providers
        self._endpoints: EndpointsByProvider = inherited_endpoints
        self._retained_names: set[str] = set()
        self._watcher: FileWatcher | None = None
        self._outage: OutageLogger | None = None
        if isinstance(providers, Mapping):
            try:
                on_change(build_endpoints(providers, env, Path.cwd()))
            except ConfigError as error:
                raise StartupError(f"the providers are invalid:\n{error}") from None
            return
        self._path = Path(providers).absolute()
        self._watcher = FileWatcher(self._path, document.MAX_TEXT_BYTES, self._apply_content)
        outage = OutageLogger("the providers file, whose last good content is in use,")
        if inherited_endpoints:
            self._outage = outage
            on_change(inherited_endpoints)
        self._watcher.load_file()
        self._outage = outage
        self._watcher.start()

    @property
    def fault(self) -> str | None:
        """Why the file's current content is not in use, or None if it is."""
        if self._outage and self._outage.cause:
            return self._outage.cause
        if self._retained_names and (names := self._retained_names & self._get_required_providers()):
            return (
                f"{self._path} lacks providers that the live release needs, "
                f"so their last settings stay in use: {', '.join(sorted(names))}"
            )
        return None

    def close(self) -> None:
        """Stop following the file."""
        if self._watcher:
            self._watcher.close()

    def _apply_content(self, content: bytes | OSError) -> None:
        if isinstance(content, OSError):
            return self._report_failure(f"cannot read the providers file {self._path}: {content.strerror}")
        try:
            endpoints = parse_providers_file(document.decode_source(content), self._env, self._path.parent)
        except ConfigError as error:
            return self._report_failure(f"{self._path} is invalid:\n{error}")
        if self._outage:
            self._outage.record_recovery()
        self._retained_names = self._endpoints.keys() - endpoints.keys()
        # Before the first release is loaded, any inherited endpoint may be required.
        if required_names := self._get_required_providers():
            self._retained_names &= required_names
        self._endpoints = endpoints | {name: self._endpoints[name] for name in self._retained_names}
        if fault := self.fault:
            log.warning("%s", fault)
        return self._on_change(self._endpoints)

    def _report_failure(self, cause: str) -> None:
        if self._outage is None:
            raise StartupError(cause) from None
        self._outage.record_failure(cause)
