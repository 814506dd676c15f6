"""Settings of the HTTP service."""

from pydantic import Field, SecretStr

from item2vec.events.core.settings import IntakeSettings
from item2vec.index.core.settings import VisibilitySettings


class ServeSettings(IntakeSettings, VisibilitySettings):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    workers: int = Field(1, ge=1, le=256, description="The number of worker processes. They share the model's memory.")
    cors_origin: list[str] = Field(
        [], description="An origin that may call the service from a browser (CORS), such as https://shop.example."
    )
    cache_seconds: int = Field(5, ge=0, description="How long a browser or CDN may cache a public response.")
    idle_seconds: int = Field(
        55, ge=1, description="The timeout for idle or stalled connections. Keep it above your load balancer's."
    )
    access_log: bool = Field(True, description="Log a line of JSON for each request.")
    api_key: SecretStr | None = Field(
        None, description="The key for your backend. It grants access to `user_id`, events and private attributes."
    )
    monitor_key: SecretStr | None = Field(None, description="The key for `/model`, `/metrics` and `/results`.")
    admin_key: SecretStr | None = Field(
        None, description="The key for `/admin`. It also grants everything that the other keys do."
    )
    shopify_secret: SecretStr | None = Field(
        None, description="The secret with which Shopify signs requests to `/webhooks/shopify`."
    )
