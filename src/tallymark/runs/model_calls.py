"""What a run knows of its model calls before it makes any."""

import sys
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.fields import can_be_measured
from tallymark.core.scope import unpriced
from tallymark.scorers.base import PlannedCall, Scorer
from tallymark.scorers.sample import Sample

Planned = Sequence[tuple[Scorer, Sequence[PlannedCall]]]


def check_models(planned: Planned, limited: bool) -> None:
    """Refuse a model that cannot work; or, if cost is `limited`, that is known to have no price."""
    for _, calls in planned:
        for call in calls:
            call.client.backend.check()
            if limited and call.client.backend.lacks_price():
                raise UsageError(f"Cannot start: {unpriced(call.client.name)}.")


def estimate_calls(planned: Planned, samples: Iterable[Sample], live: bool) -> dict[str, int]:
    """Count the calls to each model, for the cases that have, or may get, what a judge needs."""
    total: Counter[str] = Counter()
    once = set()
    for sample in samples:
        if sample.case.fields.get("needs_review"):
            continue
        due = {
            (call.client.name, _settings(call.client), call.question, call.once)
            for scorer, calls in planned
            if all(
                (live and can_be_measured(f)) or sample.get(f) is not None for f in scorer.requires
            )
            for call in calls
        }
        once |= {call for call in due if call[3]}
        for name, _, _, is_once in due:
            total[name] += 0 if is_once else 1
    total.update(call[0] for call in once)
    return dict(total)


def _settings(client: Any) -> str:
    return repr((client.backend.sameness, client.__tallymark_settings__()))


def warm_up(planned: Planned) -> None:
    """Load what model calls need, so that it does not count as the first cases' latency."""
    if (remote := sys.modules.get("tallymark.models.remote")) is None:
        return
    judges = {call.client.backend for _, calls in planned for call in calls}
    models = list(remote.UNCONNECTED)
    if all(model in judges for model in models):  # not needed until the agent has answered
        threading.Thread(target=remote.warm_up, args=[models], daemon=True).start()
    else:
        remote.warm_up(models)
