"""Starts workers on the cluster, and ends them."""

import asyncio
from time import perf_counter
from typing import Any

from tallymark.core.describing import describe_error
from tallymark.core.errors import UsageError
from tallymark.core.version import __version__
from tallymark.runs.ray.joining import changed_environment, join, ray_module
from tallymark.runs.ray.shipping import Shipment
from tallymark.runs.ray.worker import Worker

_FAILED_STARTS = 3
_SOON = 5.0


class WorkerLost(Exception):
    """A worker's process has died, or its node has."""


class WorkerPool:
    """One run's workers. Each has a CPU."""

    def __init__(self, shipment: Shipment) -> None:
        self._ray, self._shipment = ray_module(), shipment
        self._actors: list[Any] = []
        self._starting: dict[Any, float] = {}

    def join(self) -> int:
        """Join the cluster, and return how many CPUs it has."""
        join()
        self._shipment.environment = changed_environment()
        return max(1, int(self._ray.cluster_resources().get("CPU", 0)))

    @property
    def expected(self) -> int:
        """How many workers began starting recently. Slower ones may be waiting for a free CPU."""
        return sum(perf_counter() - began < _SOON for began in self._starting.values())

    async def hire(self) -> Any:
        """Start a worker, and return it once it has loaded the agent.

        A worker that dies while starting is retried a few times, as its node may be at fault.
        """
        for _ in range(_FAILED_STARTS):
            self._actors.append(actor := self._ray.remote(Worker).options(num_cpus=1).remote())
            self._starting[actor] = perf_counter()
            try:
                if not (found := await self.reply(actor.load.remote(self._shipment, __version__))):
                    return actor
                break
            except (WorkerLost, self._ray.exceptions.RayError) as error:
                self.dismiss(actor)
                found = (
                    "its process died. Is Tallymark installed on every node, and can the agent's "
                    f"module be imported? Ray says: {describe_error(error)[0]}"
                )
            finally:
                del self._starting[actor]
        raise UsageError(f"A Ray worker could not load the agent and the scorers: {found}")

    async def reply(self, call: Any) -> Any:
        """Return what a call to a worker returns."""
        errors = self._ray.exceptions
        try:
            return await asyncio.wrap_future(call.future())
        except (errors.RayActorError, errors.OutOfMemoryError, errors.ObjectLostError) as error:
            raise WorkerLost(str(error)) from None

    def dismiss(self, actor: Any) -> None:
        """End a worker, and whatever it is doing."""
        if actor in self._actors:
            self._actors.remove(actor)
            self._ray.kill(actor)

    def dismiss_all(self) -> None:
        """End every worker."""
        for actor in list(self._actors):
            self.dismiss(actor)
