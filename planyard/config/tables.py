"""Defines the whole config, and its tables about the yard itself."""

import difflib
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    model_validator,
)

from planyard import sources
from planyard.config.resources import ResourceSettings, project_of
from planyard.config.section import Section, lower_case
from planyard.config.store import StoreSettings
from planyard.config.webhooks import WebhookSettings
from planyard.field_types import Duration

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$"


class SandboxSettings(Section):
    """The `[sandbox]` table, which says what becomes of sandboxes."""

    cleanup: Annotated[Literal["always", "on_success", "never"], BeforeValidator(lower_case)] = "always"
    retention: Duration = timedelta(days=7)
    ttl: Duration = timedelta(days=7)
    # The most spare checkouts that are kept for one repository.
    pool: int = Field(4, ge=0, le=256)
    # Sandboxes get plain copies of an install's result, even where a mount or reflinks are possible.
    copy_installs: bool = False


class YardSettings(Section):
    """The `[yard]` table, which says how much runs at once and how much is remembered."""

    workers: int = Field(5, ge=2, le=256)
    setups: int = Field(2, ge=1)
    gc_interval: Duration = timedelta(minutes=10)
    history: Duration = timedelta(days=30)
    intake: bool = True

    @property
    def readings(self) -> int:
        """Count the diffs and dry runs that may run at once. Where it can, this leaves a worker besides the setups'."""
        return max(self.workers - self.setups - 1, 1)

    @model_validator(mode="after")
    def _leave_a_worker_free(self) -> "YardSettings":
        if self.setups >= self.workers:
            raise ValueError("setups must be fewer than workers, or slow setups and gates could hold up a cancel")
        return self


class Limits(Section):
    """The `[limits]` table. Past each of these limits, a request is refused."""

    open_plans: int = Field(10_000, ge=1)
    checkpoints: int = Field(10_000, ge=1)
    plan_disk: ByteSize = ByteSize(50 << 30)
    # The results of `install` on one host, together. Past it, those that no plan uses are removed, oldest first.
    install_disk: ByteSize = ByteSize(20 << 30)
    # This is counted for each token, at each server.
    requests_per_second: int = Field(2000, ge=1)


class Config(Section):
    """All settings in force, to which `projects` adds a plan's own. Sources are in their canonical spelling."""

    sandbox: SandboxSettings = SandboxSettings()
    yard: YardSettings = YardSettings()
    limits: Limits = Limits()
    store: StoreSettings = StoreSettings()
    resources: dict[Annotated[str, Field(pattern=NAME_PATTERN)], ResourceSettings] = Field(default_factory=dict)
    webhooks: dict[Annotated[str, Field(pattern=NAME_PATTERN)], WebhookSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _companions_exist(self) -> "Config":
        for name, settings in self.resources.items():
            for companion in set(settings.companions) - self.resources.keys():
                nearest = difflib.get_close_matches(companion, self.resources, n=1, cutoff=0)[0]
                raise ValueError(f"resources.{name}.with: unknown resource {companion!r}; the nearest is {nearest!r}")
        return self

    def naming(self, source: str) -> list[str]:
        """List the names under which the config knows a source."""
        wanted = sources.identity(source)
        return [name for name, settings in self.resources.items() if sources.identity(settings.source) == wanted]

    def settings_for(self, source: str, name: str | None) -> ResourceSettings | None:
        """Find a resource's settings.

        The name that the plan was opened with comes first, then the source, then the repository that the source is part
        of.
        """
        if name and name in self.resources and project_of(name):
            return self.resources[name]
        if names := self.naming(source):
            return self.resources[name if name and name in names else names[0]]
        wanted = sources.repository(source)
        same = (each for each in self.resources.values() if sources.repository(each.source) == wanted)
        return next(same, self.resources.get(name or ""))
