"""Tells many stories on one store, and sums up what happened."""

import asyncio
import contextlib
import uuid
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from botocore.exceptions import BotoCoreError, ClientError, EndpointConnectionError

from sts_sdk import Client, Error
from tests.support.contract.audit import Audit
from tests.support.contract.model import Fault, Model, brief
from tests.support.contract.story import LOCK_CALLS, Story
from tests.support.witness import Witness, boto3_client

CALLS_IN_A_STORY = 16
STORIES_AT_ONCE = 4  # so that one call's wait before a retry holds up no other
# For each store: the share of all calls that it may refuse, and the calls that it may always refuse.
REFUSALS = {
    "minio": (0.15, ()),
    "seaweedfs": (0.25, ("set_retention", "set_legal_hold")),
    "ceph": (0.25, ()),
    "rclone": (0.45, ("set_tags", "get_tags", "set_versioning", "list_versions", *LOCK_CALLS)),
}
REFUSALS_OF_ONE_CALL = 0.7
FEWEST_TO_JUDGE = 8


@dataclass
class Report:
    stories: int = 0
    outcomes: Counter = field(default_factory=Counter)
    faults: dict = field(default_factory=dict)  # the text of each failed story, by kind of fault

    def add_fault(self, seed, story, fault):
        self.outcomes[story.name, "failed"] += 1
        text = "\n    ".join([f"  seed {seed}:", *story.lines, f"=> {fault}"])
        self.faults.setdefault(f"{story.name}: {fault.kind}", []).append(text)

    def count(self, outcome="", call=None):
        return sum(n for (name, each), n in self.outcomes.items() if each.startswith(outcome) and call in (None, name))

    def summary(self):
        failed = sum(map(len, self.faults.values()))
        shares = ", ".join(f"{self.count(each):,} {each}" for each in ("done", "rightly raised", "refused"))
        return f"{self.count():,} calls ({shares}); {failed:,} of {self.stories:,} stories failed"

    def too_many_refusals(self, store):
        """The calls that were refused more often than the bounds allow, so that refusing everything fails."""
        share, lacking = REFUSALS[store]
        bounds = {None: share} | {name: REFUSALS_OF_ONE_CALL for name, _ in self.outcomes if name not in lacking}
        return [
            f"{name or 'all calls'}: {refused} of {made} refused"
            for name, bound in bounds.items()
            if (made := self.count(call=name)) >= FEWEST_TO_JUDGE
            and (refused := self.count("refused", name)) > bound * made
        ]

    def refusals(self):
        found = sorted(item for item in self.outcomes.items() if item[0][1].startswith("refused"))
        return "\n".join(f"{count:6} {name} {outcome}" for (name, outcome), count in found)

    def failures(self, examples=1):
        """The shortest stories of each kind of fault, the most frequent kind first."""
        return "\n".join(
            f"\n{len(stories)} x {kind}\n" + "\n".join(sorted(stories, key=lambda text: text.count("\n"))[:examples])
            for kind, stories in sorted(self.faults.items(), key=lambda item: -len(item[1]))
        )


async def tell_stories(server, seeds, folder, report, large_share=0.01):
    """One story for each seed. A seed gives the same story again, as long as the same calls are refused."""
    s3, seeds = boto3_client(server), iter(seeds)

    async def tell(seed):
        witness = Witness(s3, f"contract-{uuid.uuid4().hex[:16]}")
        # A new client, so that its first call meets a store that it has not recognised yet.
        async with server.client() if seed % 2 else Client(server.endpoint, server.root_credentials) as client:
            audit = Audit(witness, Model(), server.store)
            story = Story(Random(seed), client.bucket(witness.bucket), audit, folder, large_share)
            try:
                await story.tell(admin, CALLS_IN_A_STORY)
            except Fault as fault:
                report.add_fault(seed, story, fault)
            except (Error, BotoCoreError, ClientError) as error:
                report.add_fault(seed, story, Fault("the story cannot go on", brief(error)))
        report.stories += 1
        report.outcomes += story.outcomes
        story.file.unlink(missing_ok=True)
        try:
            await asyncio.to_thread(_free_space, witness, server.store)
        except EndpointConnectionError:  # a call has crashed it, and later tests need it too
            await asyncio.to_thread(server.restart_node, 0)

    async def work():
        for seed in seeds:
            await tell(seed)

    async with server.client() as admin, asyncio.TaskGroup() as tasks:
        for _ in range(STORIES_AT_ONCE):
            tasks.create_task(work())


def _free_space(witness, store):
    with contextlib.suppress(ClientError):
        if store == "seaweedfs":  # each bucket takes up some of its limited volumes
            witness.delete_bucket()
        elif store == "ceph":  # it keeps objects in memory
            witness.free_space()
