"""The endpoint's settings: the `args` of a Serve config, or the options of `raydent serve`."""

from pydantic import Field, PositiveFloat, PositiveInt

from raydent.records import StrictModel


class RequestLimits(StrictModel):
    """Limits on the size, duration and concurrency of requests."""

    # A full-resolution jaw has up to half a million vertices, and is 100 MB as text STL.
    megabytes: PositiveFloat = 128
    vertices: PositiveInt = 1_000_000
    seconds: PositiveFloat = 60  # Timeout of the upload, and separately of the translation.
    pending: PositiveInt = 32  # Maximum concurrent requests per ingress replica.

    @property
    def upload_bytes(self) -> int:
        """`megabytes`, in bytes."""
        return round(self.megabytes * 1e6)


class ServeSettings(StrictModel):
    """The settings of one application."""

    model: str  # A directory, an s3:// URI or models:/name@alias.
    watch_s: float = Field(default=5, ge=0)  # Polling interval for a new model; 0 disables it.
    # Ray shows an application's settings on its dashboard, so they never hold the key itself.
    api_key_sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    limits: RequestLimits = RequestLimits()
