"""Assigns shoppers to arms by a hash, so that workers need to share only sign-ins."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

import xxhash

from item2vec.events.core.rows import EventRow, make_link_row
from item2vec.events.experiments.design import Design


class Participant(NamedTuple):
    """One shopper in an experiment, who may have several visitor ids and a customer id."""

    first_id: int
    arm: str


class SignInRegistry:
    """Maps linked keys to participants. A customer and their later visitors inherit the first visitor's arm."""

    def __init__(self) -> None:
        self.participants: dict[int, Participant] = {}

    def record_link(self, link: EventRow) -> None:
        """Merge the two keys of `link`. Links must be recorded in `seq` order, so that all workers agree."""
        assert link.customer and link.placement
        existing = self.participants.get(link.customer) or self.participants.get(link.shopper)
        participant = existing or Participant(link.shopper, link.placement)
        self.participants[link.customer] = self.participants[link.shopper] = participant


class ArmAssigner:
    """One worker's arm assignment for the running experiment."""

    def __init__(self, design: Design, sign_ins: SignInRegistry) -> None:
        self.design, self._logged_sign_ins = design, sign_ins
        self._pending_arms: dict[int, str] = {}  # by key, for sign-ins that are not yet read back from the log
        self._arm_names = list(design.arms)
        self._hash_boundaries = [int(2**64 * total) for total in accumulate(design.shares.values())][:-1]
        self._seed = xxhash.xxh3_64_intdigest(design.name.encode())

    def assign_arm(self, shopper: int, customer: int | None) -> str:
        """Return the arm's name. `shopper` is the visitor key if there is one, else the customer key."""
        arm = (customer and self._get_known_arm(customer)) or self._get_known_arm(shopper) or self._hash_to_arm(shopper)
        if customer and not self.is_link_logged(shopper, customer):
            self._pending_arms[customer] = self._pending_arms[shopper] = arm
        return arm

    def make_link(self, shopper: int, customer: int, timestamp: int) -> EventRow:
        """Create the sign-in row that proposes this worker's arm for the pair."""
        return make_link_row(shopper, customer, timestamp, self.design.name, self.assign_arm(shopper, customer))

    def is_link_logged(self, shopper: int, customer: int) -> bool:
        participant = self._logged_sign_ins.participants.get(customer)
        return participant is not None and participant == self._logged_sign_ins.participants.get(shopper)

    def record_link(self, link: EventRow) -> None:
        if link.item == self.design.name and link.customer:
            self._logged_sign_ins.record_link(link)
            self._pending_arms.pop(link.customer, None)
            self._pending_arms.pop(link.shopper, None)

    def erase_shopper(self, shopper: int) -> None:
        self._logged_sign_ins.participants.pop(shopper, None)
        self._pending_arms.pop(shopper, None)

    def _get_known_arm(self, shopper: int) -> str | None:
        participant = self._logged_sign_ins.participants.get(shopper)
        return participant.arm if participant else self._pending_arms.get(shopper)

    def _hash_to_arm(self, shopper: int) -> str:
        hash_value = xxhash.xxh3_64_intdigest(shopper.to_bytes(8, signed=True), self._seed)
        return self._arm_names[bisect_right(self._hash_boundaries, hash_value)]
