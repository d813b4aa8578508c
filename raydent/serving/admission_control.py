"""Admission control: bound the requests, and the received bytes, that one ingress replica holds.

When either bound is reached, a stalled upload is evicted in favor of the request that needs its
capacity. A request gets 429 only if every other request is making progress.
"""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from fastapi import HTTPException

from raydent.serving.settings import RequestLimits

# An upload is stalled if it takes over STALL_TIMEOUT_S to deliver _PROGRESS_BYTES (64 kbit/s).
STALL_TIMEOUT_S = 2.0
_PROGRESS_BYTES = 16_000
_MAX_FULL_SIZE_UPLOADS = 4
_POLL_INTERVAL_S = 0.02


def build_overload_error() -> HTTPException:
    """Return HTTP 429 with a Retry-After header."""
    return HTTPException(429, "the server is busy; try again shortly", {"Retry-After": "1"})


@dataclass(eq=False)
class RequestSlot:
    """The capacity that one request holds."""

    received_bytes: int = 0
    progress_time: float = field(default_factory=time.monotonic)
    # Set until the body is received. Expiring it early evicts the request.
    upload_timeout: asyncio.Timeout | None = None
    is_waiting_for_capacity: bool = False


class AdmissionController:
    """Enforces `RequestLimits` on the concurrent requests of one ingress replica."""

    def __init__(self, limits: RequestLimits) -> None:
        self._limits = limits
        self._slots: set[RequestSlot] = set()
        self._closed = False

    async def close(self) -> None:
        """Reject new requests, and wait for the admitted ones to finish."""
        self._closed = True
        while self._slots:
            await asyncio.sleep(_POLL_INTERVAL_S)

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[RequestSlot]:
        """Hold one of `limits.pending` slots. Raises HTTP 429, or 503 after `close`."""
        await self._reclaim_capacity(lambda: len(self._slots) < self._limits.pending, min_bytes=0)
        if self._closed:
            raise HTTPException(503, "the server is stopping", {"Retry-After": "5"})
        self._slots.add(slot := RequestSlot())
        try:
            yield slot
        finally:
            self._slots.discard(slot)

    def check_upload_size(self, byte_count: int) -> None:
        """Raise HTTP 413 if `byte_count` exceeds `limits.megabytes`."""
        if byte_count > self._limits.upload_bytes:
            raise HTTPException(413, f"the upload is over {self._limits.megabytes:g} MB")

    @asynccontextmanager
    async def receive_body(
        self, slot: RequestSlot, chunks: AsyncIterable[bytes]
    ) -> AsyncIterator[AsyncIterable[bytes]]:
        """Yield `chunks`, each charged to `slot` as it is read.

        Raises HTTP 408 after `limits.seconds` or on eviction, and 413 or 429 for too many bytes.
        """
        try:
            async with asyncio.timeout(self._limits.seconds) as slot.upload_timeout:
                yield self._meter_chunks(slot, chunks)
        except TimeoutError:
            if slot in self._slots:
                raise HTTPException(
                    408, f"the upload took over {self._limits.seconds:g} s"
                ) from None
        finally:
            slot.upload_timeout = None
        if slot not in self._slots:
            message = f"the upload stalled for {STALL_TIMEOUT_S:g} s while the server was full"
            raise HTTPException(408, message, {"Retry-After": "1"})

    async def _meter_chunks(
        self, slot: RequestSlot, chunks: AsyncIterable[bytes]
    ) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            await self._charge_bytes(slot, len(chunk))
            yield chunk
            await asyncio.sleep(0)  # Buffered chunks would otherwise block the event loop.

    async def _charge_bytes(self, slot: RequestSlot, byte_count: int) -> None:
        total_bytes = slot.received_bytes + byte_count
        self.check_upload_size(total_bytes)
        max_held_bytes = _MAX_FULL_SIZE_UPLOADS * self._limits.upload_bytes - byte_count
        slot.is_waiting_for_capacity = True
        await self._reclaim_capacity(lambda: self._count_bytes() <= max_held_bytes, min_bytes=1)
        slot.is_waiting_for_capacity = False
        if total_bytes // _PROGRESS_BYTES > slot.received_bytes // _PROGRESS_BYTES:
            slot.progress_time = time.monotonic()
        slot.received_bytes = total_bytes

    def _count_bytes(self) -> int:
        return sum(slot.received_bytes for slot in self._slots)

    async def _reclaim_capacity(self, has_capacity: Callable[[], bool], min_bytes: int) -> None:
        """Evict stalled uploads of at least `min_bytes` until `has_capacity()`, or raise HTTP 429.

        Waits up to STALL_TIMEOUT_S for idle uploads either to progress or to count as stalled.
        """
        start_time = time.monotonic()
        while not has_capacity():
            idle_timeouts = {
                slot: slot.upload_timeout
                for slot in self._slots
                if slot.upload_timeout
                and not (slot.upload_timeout.expired() or slot.is_waiting_for_capacity)
                and slot.received_bytes >= min_bytes
                and slot.progress_time <= start_time
            }
            if not idle_timeouts:
                raise build_overload_error()
            oldest_slot = min(idle_timeouts, key=lambda slot: slot.progress_time)
            if time.monotonic() - oldest_slot.progress_time < STALL_TIMEOUT_S:
                await asyncio.sleep(_POLL_INTERVAL_S)
            else:
                self._slots.remove(oldest_slot)
                idle_timeouts[oldest_slot].reschedule(asyncio.get_running_loop().time())
