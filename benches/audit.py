"""What became of a program's deletes, from the apiserver's audit log alone.

The program is whoever uses a service account. An object labelled KEEP is a replacement that it is never asked to
delete. A delete that finds any other object counts as meant for that object.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from harness import SETTLE, Json

KEEP = {"fate": "keep"}
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "omitManagedFields": True,
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "None", "resources": [{"group": group, "resources": ["events"]} for group in ["", "events.k8s.io"]]},
        # Only the answers have the UIDs.
        {"level": "RequestResponse", "verbs": ["create", "delete"]},
        {"level": "Metadata"},
    ],
}
UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Request:
    entry: Json

    def field(self, *path: str) -> str:
        value = self.entry
        for key in path:
            value = value.get(key) or {}
        return str(value or "")

    def time(self, stamp: str = "stageTimestamp") -> float:
        return datetime.fromisoformat(self.entry[stamp]).timestamp()

    def did(self, verb: str, *codes: int) -> bool:
        is_real = not self.field("objectRef", "subresource") and not self.field("requestObject", "dryRun")
        is_answered_so = not codes or self.entry["responseStatus"]["code"] in codes
        return self.entry["verb"] == verb and is_real and is_answered_so

    @property
    def is_the_programs(self) -> bool:
        return self.field("user", "username").startswith("system:serviceaccount:")

    @property
    def reader(self) -> tuple[str, str]:
        return self.field("user", "username"), self.field("objectRef", "resource")

    @property
    def token(self) -> str:
        return self.field("user", "extra", "authentication.kubernetes.io/credential-id")

    @property
    def precondition(self) -> str:
        return self.field("requestObject", "preconditions", "uid")

    @property
    def uid(self) -> str:
        """Of the object that the request made or found. A conflict names it only in its message."""
        if self.did("delete", 409):
            return next(iter(set(UID.findall(self.field("responseStatus", "message"))) - {self.precondition}), "")
        return self.field("responseObject", "metadata", "uid") or self.field("responseObject", "details", "uid")


def read(log: Path, start: int) -> list[Request]:
    with log.open() as lines:
        lines.seek(start)
        return sorted((Request(json.loads(line)) for line in lines if line.endswith("\n")), key=Request.time)


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    # By UID: the seconds from the first 409 of a meant delete until the object went, and whether it ever did.
    holds: dict[str, tuple[float, bool]] = field(default_factory=dict)
    # The greatest age of an object whose meant delete got a 409. Unlike a hold, it leaves out the program's backoff.
    latest: float = 0
    # The User-Agents whose deletes arrived with a UID.
    pinning: set[str] = field(default_factory=set)
    misses: list[tuple[str, Request]] = field(default_factory=list)


def judge(requests: list[Request], namespace: str, pin_themselves: set[str]) -> Outcome:
    """`pin_themselves` are the User-Agents that send a UID with no proxy, whose conflicts are their own."""
    watches = [request for request in requests if request.is_the_programs and request.did("watch", 200)]
    watched, watch_tokens = {watch.reader for watch in watches}, {(watch.reader, watch.token) for watch in watches}
    local = [request for request in requests if request.field("objectRef", "namespace") == namespace]
    births = {request.uid: request for request in local if request.did("create", 201)}
    deaths = {request.uid: request for request in reversed(local) if request.did("delete", 200, 202)}

    def age(delete: Request) -> float:
        return delete.time("requestReceivedTimestamp") - births[delete.uid].time()

    def verdict(delete: Request) -> str:
        # The garbage collector also asks for a resourceVersion, which no pin does.
        if not delete.did("delete", 200, 202, 409) or "ResourceVersion in" in delete.field("responseStatus", "message"):
            return "other"
        birth, is_refused = births[delete.uid], delete.did("delete", 409)
        is_fresh = age(delete) < SETTLE
        if birth.field("responseObject", "metadata", "labels", "fate") == KEEP["fate"]:
            return "spared" if is_refused else "replacement" if is_fresh else "replacement after settle"
        if not is_refused or delete.field("userAgent") in pin_themselves:
            return "other"
        death = deaths.get(delete.precondition)
        if birth.is_the_programs or (death and death.is_the_programs):
            return "refused"
        return "no watch" if delete.reader not in watched else "within settle" if is_fresh else "refused"

    outcome = Outcome()
    for delete in (request for request in local if request.is_the_programs and request.did("delete")):
        result = verdict(delete)
        outcome.counts.update(["sent", result])
        outcome.counts["other token"] += (delete.reader, delete.token) not in watch_tokens
        if delete.precondition:
            outcome.pinning.add(delete.field("userAgent"))
        if result in ("refused", "no watch", "within settle"):
            outcome.latest = max(outcome.latest, age(delete))
            end = deaths.get(delete.uid, requests[-1])
            outcome.holds.setdefault(delete.uid, (end.time() - delete.time(), delete.uid in deaths))
        if result in ("refused", "replacement"):
            outcome.misses.append((result, delete))
    return outcome
