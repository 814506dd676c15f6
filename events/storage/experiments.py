"""Storage of experiments and exposures, and the aggregation of their participants' purchases."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import Connection, bindparam, func, insert, select, update

from item2vec.events.core.rows import HOUR, MAX_TIMESTAMP, EventKind, EventRow, get_time_microseconds
from item2vec.events.experiments.assignment import Participant, SignInRegistry
from item2vec.events.experiments.design import Design, Experiment
from item2vec.events.experiments.windows import ArmObservation, ConversionWindows, Purchase
from item2vec.events.storage import bulk, journal
from item2vec.events.storage.schema import experiments, exposures
from item2vec.index.core.errors import ConflictError, NotFoundError

insert_exposures = bulk.make_inserter(exposures, ("experiment", "shopper", "arm", "time"))

_IN_EXPERIMENT = exposures.c.experiment == bindparam("name")
_CLOSED_COUNT = func.count().filter(exposures.c.time <= bindparam("enrolment_cutoff"))
_SELECT_ARM_SIZES = bulk.build_json_query(
    select(exposures.c.arm, func.count(), _CLOSED_COUNT).where(_IN_EXPERIMENT).group_by(exposures.c.arm)
)
_SELECT_EXPOSURES = bulk.build_json_query(
    select(exposures.c.shopper, exposures.c.arm, exposures.c.time).where(
        _IN_EXPERIMENT, exposures.c.shopper.in_(bulk.INPUT_KEYS)
    )
)
_SELECT_ARM = select(exposures.c.arm).where(_IN_EXPERIMENT, exposures.c.shopper == bindparam("shopper"))


def list_experiments(connection: Connection) -> list[Experiment]:
    """Return all experiments, newest first."""
    rows = connection.execute(select(experiments).order_by(experiments.c.started.desc()))
    return [_parse_experiment(row) for row in rows]


def _parse_experiment(row: Any) -> Experiment:
    """Parse a row. A design stored without `window_hours` gets no default, which would reduce its recorded metrics."""
    design = Design.model_validate_json(row.design)
    window_hours = design.window_hours if "window_hours" in design.model_fields_set else None
    return Experiment(design, row.started, row.stopped, window_hours, row.uncounted_lists)


def find_running_experiment(connection: Connection) -> Experiment | None:
    return next((experiment for experiment in list_experiments(connection) if experiment.stop_time is None), None)


def get_experiment(connection: Connection, name: str) -> Experiment:
    for experiment in list_experiments(connection):
        if experiment.design.name == name:
            return experiment
    raise make_not_found_error(name)


def make_not_found_error(name: str) -> NotFoundError:
    return NotFoundError(f"There is no experiment {name!r}. `item2vec experiments list` shows them.", "name")


def start_experiment(connection: Connection, design: Design) -> None:
    """Insert the experiment and notify the workers. Raises `ConflictError` if one is running or the name is taken."""
    if running := find_running_experiment(connection):
        raise ConflictError(f"The experiment {running.design.name!r} is running, and only one can run. Stop it first.")
    if any(experiment.design.name == design.name for experiment in list_experiments(connection)):
        raise ConflictError(f"The experiment {design.name!r} already exists. Choose another name.", "name")
    start_time = get_time_microseconds()
    connection.execute(insert(experiments).values(name=design.name, design=design.to_json(), started=start_time))
    journal.append_rows(connection, [EventRow(EventKind.EXPERIMENT, start_time)])


def stop_experiment(connection: Connection, name: str) -> None:
    if get_experiment(connection, name).stop_time is None:
        connection.execute(
            update(experiments).where(experiments.c.name == name).values(stopped=get_time_microseconds())
        )
        journal.append_rows(connection, [EventRow(EventKind.EXPERIMENT, get_time_microseconds())])


def has_exposure(connection: Connection, name: str, shopper: int) -> bool:
    """Return whether `shopper` is enrolled in the experiment `name`."""
    return connection.execute(_SELECT_ARM, {"name": name, "shopper": shopper}).first() is not None


def add_uncounted_lists(connection: Connection, counts: dict[str, int]) -> None:
    """Add `counts`, by experiment name, to the number of covered lists whose visitor could not be enrolled."""
    for name, count in counts.items():
        total = experiments.c.uncounted_lists + count
        connection.execute(update(experiments).where(experiments.c.name == name).values(uncounted_lists=total))


def load_sign_ins(connection: Connection, experiment: Experiment, last_seq: int) -> SignInRegistry:
    """Load the experiment's sign-ins up to the row `last_seq`."""
    name, sign_ins = experiment.design.name, SignInRegistry()
    pages = journal.iter_pages(connection, EventKind.LINK, experiment.start_time - HOUR)  # allow for clock skew
    for row in sorted((row for page in pages for row in page if row.item == name), key=lambda row: row.seq):
        if row.seq <= last_seq:
            sign_ins.record_link(row)
    return sign_ins


def collect_observations(connection: Connection, experiment: Experiment) -> dict[str, ArmObservation]:
    """Count each arm's participants, and sum what each of them spent inside their conversion window."""
    windows = ConversionWindows.from_experiment(experiment, get_time_microseconds())
    name, end_time = experiment.design.name, experiment.stop_time or MAX_TIMESTAMP
    participants = _ParticipantIndex(connection, name, load_sign_ins(connection, experiment, MAX_TIMESTAMP))
    visitor_counts, closed_counts = participants.count_participants(windows)
    purchases: defaultdict[str, list[Purchase]] = defaultdict(list)
    for page in journal.iter_net_purchase_pages(connection, experiment.start_time, end_time):
        for row, buyer in zip(page, participants.resolve_buyers(page), strict=True):
            if buyer:
                purchases[buyer.arm].append(
                    Purchase(buyer, participants.enrolment_times[buyer], row.time, row.value or 0)
                )
    return {
        arm: windows.aggregate_arm(visitor_counts[arm], closed_counts[arm], purchases[arm])
        for arm in experiment.design.arms
    }


class _ParticipantIndex:
    """An experiment's participants and their enrolment times. Only those who signed in or bought are loaded."""

    def __init__(self, connection: Connection, name: str, sign_ins: SignInRegistry) -> None:
        self._connection, self._experiment_name, self._participants = connection, name, dict(sign_ins.participants)
        self.enrolment_times: dict[Participant, int] = {}

    def _fetch_exposures(self, shoppers: list[int]) -> list[tuple[int, str, int]]:
        rows = []
        for start in range(0, len(shoppers), journal.PAGE_ROWS):
            keys = [(shopper,) for shopper in shoppers[start : start + journal.PAGE_ROWS]]
            rows += bulk.fetch_rows(self._connection, _SELECT_EXPOSURES, keys, name=self._experiment_name)
        return rows

    def count_participants(self, windows: ConversionWindows) -> tuple[Counter[str], Counter[str]]:
        """Return the number of participants and of closed windows, by arm.

        All the ids of one shopper count as one participant, whose window begins at their earliest exposure.
        """
        visitor_counts, closed_counts = Counter[str](), Counter[str]()
        sizes = bulk.fetch_rows(
            self._connection, _SELECT_ARM_SIZES, name=self._experiment_name, enrolment_cutoff=windows.enrolment_cutoff
        )
        for arm, visitor_count, closed_count in sizes:
            visitor_counts[arm] = visitor_count
            closed_counts[arm] = closed_count
        for shopper, arm, time in self._fetch_exposures(list(self._participants)):
            participant = self._participants[shopper]
            self.enrolment_times[participant] = min(time, self.enrolment_times.get(participant, time))
            visitor_counts[arm] -= 1
            if windows.is_closed(time):
                closed_counts[arm] -= 1
        for participant, time in self.enrolment_times.items():
            visitor_counts[participant.arm] += 1
            if windows.is_closed(time):
                closed_counts[participant.arm] += 1
        return visitor_counts, closed_counts

    def resolve_buyers(self, purchases: list[EventRow]) -> list[Participant | None]:
        """Return each purchase's participant, or None if the buyer was not enrolled at the time of the purchase."""
        buyer_keys = journal.resolve_buyer_keys(self._connection, purchases)
        for shopper, arm, time in self._fetch_exposures(list(set().union(*buyer_keys) - self._participants.keys())):
            self._participants[shopper] = Participant(shopper, arm)
            self.enrolment_times[Participant(shopper, arm)] = time
        return [self._resolve_buyer(purchase, keys) for purchase, keys in zip(purchases, buyer_keys, strict=True)]

    def _resolve_buyer(self, purchase: EventRow, keys: set[int]) -> Participant | None:
        for shopper in (purchase.customer, purchase.shopper, *sorted(keys)):
            participant = self._participants.get(shopper) if shopper else None
            if participant and self.enrolment_times.get(participant, MAX_TIMESTAMP) <= purchase.time:
                return participant
        return None
