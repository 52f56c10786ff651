"""Turns messages in the framing of Confluent's schema registry into plain JSON.

The frame is a zero byte and the id of the writer's schema in four, before Avro or JSON.
"""

import io
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import msgspec

from ...persistence.outages import Unavailable
from ...persistence.urls import require
from ...runtime.errors import ConfigError
from ..endpoints import ClientOptions, endpoint_of
from ..live.transport import Undecodable
from ..settings import SourceSettings, format_of
from .clients import ANSWER_SECONDS, KafkaOptions, addresses, is_loopback

_FRAME_BYTES = 5
_NO_SUCH_SCHEMA = 40403
_encode = msgspec.json.Encoder(decimal_format="number").encode

Reader = Callable[[bytes], bytes]


class RegistryOptions(KafkaOptions, kw_only=True):
    registry: str | None = None
    registry_username: str | None = None
    registry_password: str | None = None


class _Unfit(Exception):
    """The fault lies with the message or its schema."""


class Registry:
    """It asks for each schema once, when a message first names it."""

    def __init__(self, source: SourceSettings, options: RegistryOptions) -> None:
        scheme = (options.registry or "").partition("://")[0].lower()
        if scheme not in ("http", "https"):
            raise ConfigError("a registry is a url that starts with http:// or https://")
        if format_of(source).name != "jsonl":
            raise ConfigError("with a registry a message's schema gives its format; set none")
        login = ClientOptions(
            username=options.registry_username, password=options.registry_password
        )
        endpoint = endpoint_of(SourceSettings(url=options.registry), login, (80, 443))
        require("fastavro", "registry")
        user = endpoint.username
        config = {
            "url": ",".join(f"{scheme}://{each}{endpoint.rest}" for each in addresses(endpoint)),
            "basic.auth.user.info": user and f"{user}:{endpoint.password or ''}",
            "ssl.ca.location": options.ca_file,
            "ssl.certificate.location": options.certificate,
            "ssl.key.location": options.private_key,
            "timeout": ANSWER_SECONDS,
            "max.retries": 0,
        }
        self._config = {name: value for name, value in config.items() if value is not None}
        self.is_tied_here = any(is_loopback(host) for host, _ in endpoint.hosts)
        self._readers: dict[bytes, Reader] = {}

    def as_json(self, payload: bytes) -> bytes:
        """One with no frame is left as it is. May raise Unavailable."""
        if not payload.startswith(b"\0"):
            return payload
        try:
            if len(frame := payload[:_FRAME_BYTES]) < _FRAME_BYTES:
                raise _Unfit("it ends before the id of its schema")
            if frame not in self._readers:
                self._readers[frame] = self._reader(int.from_bytes(frame))
            return self._readers[frame](payload[_FRAME_BYTES:])
        except _Unfit as cause:
            return Undecodable(payload, f"cannot read the message: {cause}")

    @cached_property
    def _client(self) -> Any:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        return SchemaRegistryClient(self._config)

    def _reader(self, number: int) -> Reader:
        from confluent_kafka.schema_registry import SchemaRegistryError

        client = self._client
        try:
            schema = client.get_schema(number)
            if schema.schema_type == "JSON":
                return bytes
            if schema.schema_type not in (None, "AVRO"):
                return partial(_refuse, f"its schema {number} is {schema.schema_type}")
            texts = _with_references(client, schema)
        except SchemaRegistryError as error:
            # Any other 404 may come from a wrong url, for which no message is to blame.
            if error.error_code == _NO_SUCH_SCHEMA:
                raise _Unfit(f"the registry has no schema {number}") from None
            raise Unavailable(f"the schema registry answers {error.http_status_code}") from None
        except Exception as error:  # those of whichever HTTP client it uses
            raise Unavailable(f"the schema registry cannot be reached: {error}") from None
        return _avro_reader(number, texts)


def _with_references(client: Any, schema: Any) -> list[str]:
    """The texts of the schemas that it needs, each after its own needs, and then its text."""
    needed = [client.get_version(e.subject, e.version, True) for e in schema.references or ()]
    texts = [text for each in needed for text in _with_references(client, each.schema)]
    return [*dict.fromkeys(texts), schema.schema_str]


def _avro_reader(number: int, texts: list[str]) -> Reader:
    import fastavro

    named: dict[str, Any] = {}
    try:
        *_, schema = [fastavro.parse_schema(msgspec.json.decode(each), named) for each in texts]
    except Exception as error:
        return partial(_refuse, f"its schema {number} cannot be read: {error}")

    def read(data: bytes) -> bytes:
        stream = io.BytesIO(data)
        try:
            row = _encode(fastavro.schemaless_reader(stream, schema))
        except Exception as error:  # it has no error of its own for bad data
            raise _Unfit(f"it does not fit its Avro schema {number}: {error!r}") from None
        if stream.tell() < len(data):
            raise _Unfit(f"it goes on beyond its Avro schema {number}")
        return row

    return read


def _refuse(cause: str, _: bytes) -> bytes:
    raise _Unfit(cause)
