"""Makes a route, and its part of the OpenAPI document, from a function's signature.

A parameter is in the path if the path names it, is the JSON `body`, is the `request` itself, or
else is in the query. The docstring describes the call.
"""

import re
from collections.abc import Awaitable, Callable
from inspect import Parameter, cleandoc, signature
from typing import Any, NamedTuple, get_origin

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ..contexts.operating.desk import NotFound, Refused, Unavailable
from ..runtime.errors import suggest

BODY_BYTES = 4 << 20

_JSON = "application/json"
_STATUSES = {NotFound: 404, Unavailable: 503}
_ERRORS = {
    "400": "It cannot be done, and the run is as it was.",
    "401": "The token is missing or wrong.",
    "403": "The request came from another site.",
    "404": "The run has no such thing.",
    "413": "The body is too large.",
    "421": "The Host header is foreign.",
    "503": "The run is recovering or ending.",
}


class Problem(msgspec.Struct):
    error: str


class Endpoint(NamedTuple):
    method: str
    path: str
    takes: list[str]
    """The media types of a body that the handler reads itself."""
    gives: str
    is_public: bool


def endpoint[Handler: Callable[..., Awaitable[Any]]](
    method: str, path: str, takes: list[str] | None = None, gives: str = _JSON, public: bool = False
) -> Callable[[Handler], Handler]:
    def mark(handler: Handler) -> Handler:
        vars(handler)["endpoint"] = Endpoint(method, path, takes or [], gives, public)
        return handler

    return mark


def handlers_of(api: object) -> list[tuple[Endpoint, Any]]:
    members = vars(type(api)).items()
    return [(each.endpoint, getattr(api, n)) for n, each in members if hasattr(each, "endpoint")]


def route(where: Endpoint, handler: Any) -> Route:
    parameters = dict(signature(handler).parameters)

    async def respond(request: Request) -> Response:
        try:
            result = await handler(**await _arguments(request, parameters))
        except Refused as refusal:
            return problem(_STATUSES.get(type(refusal), 400), str(refusal))
        except ClientDisconnect:
            return problem(400, "the request was cut off")
        if isinstance(result, Response):
            return result
        return Response(msgspec.json.encode({} if result is None else result), media_type=_JSON)

    return Route(where.path, respond, methods=[where.method])


def problem(status: int, text: str) -> Response:
    body = msgspec.json.encode(Problem(text.encode(errors="backslashreplace").decode()))
    return Response(body, status, media_type=_JSON)


def document(api: object, version: str) -> dict[str, Any]:
    """OpenAPI 3.1."""
    components: dict[str, Any] = {}

    def schema(kind: Any) -> dict[str, Any]:
        (own,), named = msgspec.json.schema_components(
            [kind], ref_template="#/components/schemas/{name}"
        )
        components.update(named)
        return own

    errors = {
        status: {"description": text, "content": {_JSON: {"schema": schema(Problem)}}}
        for status, text in _ERRORS.items()
    }
    paths: dict[str, dict[str, Any]] = {}
    for where, handler in handlers_of(api):
        operation = _operation(where, handler, schema)
        operation["responses"] |= {
            each: {"$ref": f"#/components/responses/{each}"} for each in errors
        }
        paths.setdefault(where.path.replace(":path", ""), {})[where.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "correlator", "version": version, "description": api.__doc__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": errors,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(where: Endpoint, handler: Any, schema: Callable[[Any], Any]) -> dict[str, Any]:
    summary, _, description = cleandoc(handler.__doc__).partition("\n\n")
    returns, in_path = signature(handler).return_annotation, re.findall(r"{(\w+)", where.path)
    given = {"type": "string"} if returns is Response else schema(returns or dict)
    operation: dict[str, Any] = {
        "operationId": handler.__name__,
        "summary": summary,
        "description": description or summary,
        "parameters": [],
        "responses": {"200": {"description": "Done.", "content": {where.gives: {"schema": given}}}},
        **({"security": []} if where.is_public else {}),
    }
    content = {media: {"schema": {"type": "string"}} for media in where.takes}
    for name, each in signature(handler).parameters.items():
        if name == "body":
            content = {_JSON: {"schema": schema(each.annotation)}}
        elif name != "request":
            own = schema(each.annotation)
            own = {"type": "string"} if each.annotation == str | None else own
            own |= {} if each.default in (None, (), Parameter.empty) else {"default": each.default}
            place = {"in": "path", "required": True} if name in in_path else {"in": "query"}
            operation["parameters"].append({"name": name, **place, "schema": own})
    return operation | ({"requestBody": {"required": True, "content": content}} if content else {})


async def _arguments(request: Request, parameters: dict[str, Parameter]) -> dict[str, Any]:
    arguments: dict[str, Any] = dict(request.path_params)
    in_query = parameters.keys() - arguments.keys() - {"body", "request"}
    for name in request.query_params:
        if name not in in_query:
            raise Refused(f"unknown query parameter {name!r}{suggest(name, in_query)}")
        kind, values = parameters[name].annotation, request.query_params.getlist(name)
        try:
            given = values if get_origin(kind) is tuple else values[-1]
            is_text = kind in (str, str | None)  # so that "null" stays a word
            arguments[name] = given if is_text else msgspec.convert(given, kind, strict=False)
        except msgspec.ValidationError as error:
            raise Refused(f"{name}: {error}") from None
    if "request" in parameters:
        arguments["request"] = request
    if "body" in parameters:
        data = b""
        async for piece in request.stream():
            if len(data := data + piece) > BODY_BYTES:
                raise HTTPException(413, f"the body is over the limit of {BODY_BYTES >> 20} MiB")
        try:
            arguments["body"] = msgspec.json.decode(data, type=parameters["body"].annotation)
        except (ValueError, RecursionError) as error:
            raise Refused(f"the body: {error}") from None
    return arguments
