"""`EventLog`, the public interface to results, experiments, erasure and bindings."""

from typing import Any

from item2vec import index
from item2vec.events import storage
from item2vec.events.access.handle import LogHandle
from item2vec.events.analytics import results
from item2vec.events.binding.secret import compute_check
from item2vec.events.core.keys import to_signed, to_unsigned
from item2vec.events.core.rows import DAY, get_time_microseconds
from item2vec.events.experiments import report
from item2vec.events.experiments.design import Design
from item2vec.events.realtime.activity_reader import ActivityReader
from item2vec.index.core.errors import InputError, StoreError
from item2vec.index.core.parameters import Id, RequestModel
from item2vec.index.core.settings import VisibilitySettings
from item2vec.index.pipeline.requests.kinds import LIST_KINDS
from item2vec.index.store.erased_customers import Erasure, add_erased_key

_RESERVATION_PREFIX = "experiment"  # of the name under which an experiment reserves a version against pruning
_ERASURE_NOTE = (
    "No list or training run uses this customer's history from now on. Its remaining copies are deleted when the "
    "existing versions are pruned, and your backups and exports are replaced."
)


class _ErasureParameters(RequestModel):
    user_id: Id


class EventLog(LogHandle):
    """Results, experiments and erasure. Return values have the same fields as the HTTP responses.

    Call it as `EventLog(store, **settings)`, where the settings are `events_db`, `user_secret` and `public_attributes`.
    Nothing is opened or created until it is needed. Methods raise `InputError` for invalid arguments, including a
    secret or a log that the store is not bound to, and `Item2VecError` if the log is unreachable, lost or corrupt.
    """

    def bind_secret(self) -> dict[str, Any]:
        """Bind the store to `user_secret`, or to its own secret if that is unset."""
        self._require_store()
        self._secret_binding.record(self.store.get_user_secret(self._settings.user_secret, create=True), replace=True)
        self.reload_secret()
        return {"note": "The store is bound to this secret. Train with it, and then restart the service with it."}

    def bind_log(self) -> dict[str, Any]:
        """Bind the store to the log at `events_db`, creating it if there is none. No log is deleted."""
        self._require_store()
        self.database.open_and_rebind()
        self._log_binding.record(replace=True)
        self.erasures.update_log(self.database)
        return {"note": f"The store is bound to the event log {self.location.get_public_address()}."}

    def _require_store(self) -> None:
        """Raise `NoModelError` for a mistyped `store`. One that has received events needs no version."""
        has_secret = bool(self.store.get_user_secret()) or self._secret_binding.is_recorded()
        if not has_secret and not (self._settings.user_secret and self.location.exists()):
            self.store.require_live_name()

    def results(self, days: int = 30) -> dict[str, Any]:
        """Return lists, clicks, orders and revenue by placement for the last `days` days, in total and by day."""
        days, today, totals = results.ResultsPeriod.from_arguments(days=days).days, get_time_microseconds() // DAY, []
        if self.has_rows():
            self.update_attribution()
            with self.database.open_connection() as connection:
                totals = storage.totals.read_totals_since(connection, today - days + 1)
        return results.aggregate_results(totals, today, days)

    def recommender(self) -> "index.Recommender":
        """Return a `Recommender` that uses the log's events, as the service does, but with no counts or arms."""
        recommender = self._open_recommender()
        recommender.queries.get_activity = ActivityReader(self).read_activity
        return recommender

    def _open_recommender(self) -> "index.Recommender":
        return index.Recommender(**self._settings.model_dump(include=set(VisibilitySettings.model_fields)))

    def start_experiment(self, name: str, arms: dict[str, Any], **design_fields: Any) -> dict[str, Any]:
        """Start an experiment and return its report. Raises `ConflictError` if one is running.

        `design_fields` are `placements`, `metric` and `window_hours`.
        """
        return self.start_from_design(
            Design.from_arguments(name=name, arms=arms, **design_fields), self._open_recommender()
        )

    def start_from_design(self, design: Design, recommender: "index.Recommender") -> dict[str, Any]:
        """Validate `design` against `recommender`, start the experiment, and return its report.

        Each arm is first run on an unauthenticated request, so that no arm can fail for its own shoppers only.
        """
        name, snapshot = design.name, recommender.snapshot
        for arm_name, arm in design.arms.items():
            try:
                if request := arm.apply_to_request(LIST_KINDS["recommend"].build_request()):
                    snapshot.render_list(
                        snapshot.compute_list(request, include_private=False), request.options, include_private=False
                    )
            except InputError as error:
                raise InputError(f"arms.{arm_name}: {error}", f"arms.{arm_name}") from None
        versions = [self.store.require_version(version) for version in sorted(design.versions)]
        self.verify_binding()
        with self.database.begin_write() as connection:
            storage.experiments.start_experiment(connection, design)
            for version in versions:
                self.store.reserve_version(f"{_RESERVATION_PREFIX} {name} {version}", version)
        self.record_log()
        return self.experiment(name)

    def stop_experiment(self, name: str) -> dict[str, Any]:
        """Stop the experiment and return its report. Open windows never close; later refunds still count."""
        self._require_log(name)
        with self.database.begin_write() as connection:
            storage.experiments.stop_experiment(connection, name)
            design = storage.experiments.get_experiment(connection, name).design
        for version in design.versions:
            self.store.release_reservation(f"{_RESERVATION_PREFIX} {name} {version}")
        return self.experiment(name)

    def experiment(self, name: str) -> dict[str, Any]:
        """Return an experiment's report: each arm's metrics and intervals, and the `winner` once it is known."""
        self._require_log(name)
        self.update_attribution()
        with self.database.open_connection() as connection:
            experiment = storage.experiments.get_experiment(connection, name)
            observations = storage.experiments.collect_observations(connection, experiment)
        experiment_report = report.build_report(experiment, observations)
        if experiment.design.versions and not experiment.stop_time:
            for version in experiment.design.versions - set(self.store.read_state().reserved.values()):
                experiment_report.warnings.append(
                    f"The store no longer reserves version {version}, so no visitor is enrolled. Stop the experiment."
                )
        return experiment_report.model_dump(mode="json")

    def experiments(self) -> list[dict[str, Any]]:
        """Return the summaries of all experiments, newest first."""
        if not self.has_rows():
            return []
        with self.database.open_connection() as connection:
            return [
                report.build_summary(experiment).model_dump(mode="json")
                for experiment in storage.experiments.list_experiments(connection)
            ]

    def _require_log(self, name: str) -> None:
        """Raise `NotFoundError` for the experiment `name` if there is no log."""
        if not self.has_rows():
            raise storage.experiments.make_not_found_error(name)

    def forget(self, user_id: str) -> dict[str, Any]:
        """Erase a customer's events, and permanently exclude their stored history from all lists and training.

        Returns the number of erased `events`. The call is idempotent, and should be repeated if it fails.
        """
        user_id = _ErasureParameters.from_arguments(user_id=user_id).user_id
        self._require_store()
        self.verify_secret(latest_only=True)
        self.verify_binding()
        customer = self.get_hasher().hash_customer(user_id)
        secret_check = compute_check(self.store.get_user_secret(self._settings.user_secret))
        event_count, erasure_time = 0, get_time_microseconds()
        try:
            if has_log := self._verify_log():
                event_count, erasure_time = storage.erasure.erase_customer(
                    self.database, customer, to_signed(secret_check)
                )
        finally:  # if the log failed, the store's entry is applied to it later
            self._add_erasure(to_unsigned(customer), Erasure(erasure_time, secret_check))
        self.record_secret()
        if has_log:
            self.database.truncate_wal()
            self.record_log()
        return {"events": event_count, "note": _ERASURE_NOTE}

    def _add_erasure(self, key: int, erasure: Erasure) -> None:
        try:
            add_erased_key(self.store, {key: erasure})
        except StoreError:
            if not self.location.database_url:  # with PostgreSQL, services and trainers read it from the log
                raise
